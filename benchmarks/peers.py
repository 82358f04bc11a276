"""Vowpal Wabbit as a player on the simulated news site."""

import numpy as np
import vowpalwabbit


class VowpalWabbit:
    """`--cb_explore_adf -q UA`, given the ids and the features that frontlist is given."""

    def __init__(self, site, options, seed=0):
        self._site, self._rng = site, np.random.default_rng(seed)
        self.workspace = vowpalwabbit.Workspace(f"--cb_explore_adf -q UA --quiet {options}")
        self.readers = [f"shared |U {' '.join(row)}" for row in site.users.rows()]
        described = site.items.select("item", "section", "format").rows()
        self.stories = [f"|A {' '.join(row)}" for row in described]
        self._shown = []

    def pretrain(self, history):
        site = self._site
        readers = {name: row for row, name in enumerate(site.users["user"])}
        stories = {name: row for row, name in enumerate(site.items["item"])}
        for (time,), hour in history.group_by("time", maintain_order=True):
            live = site.live(time)
            for user, item, click, chance in hour["user", "item", "click", "probability"].rows():
                place = int(live.searchsorted(stories[item]))
                self._learn(readers[user], live, place, chance, click)
        return self

    def choose(self, readers, time):
        live, self._shown = self._site.live(time), []
        actions = [self.stories[story] for story in live]
        for reader in readers:
            chances = np.array(self.workspace.predict([self.readers[reader], *actions]))
            place = self._rng.choice(len(live), p=chances / chances.sum())
            self._shown.append((reader, live, place, chances[place]))
        return np.array([[live[place]] for _, _, place, _ in self._shown])

    def learn(self, log):
        for shown, click in zip(self._shown, log["click"], strict=True):
            self._learn(*shown, click)

    def _learn(self, reader, live, place, chance, click):
        lines = [self.stories[story] for story in live]
        lines[place] = f"0:{-click}:{chance:.6g} {lines[place]}"
        self.workspace.learn([self.readers[reader], *lines])
