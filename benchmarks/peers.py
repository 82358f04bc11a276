"""Vowpal Wabbit and mabwiser as players on the simulated news site."""

import tempfile
from pathlib import Path

import numpy as np
import vowpalwabbit
from mabwiser.mab import MAB
from sklearn.preprocessing import MultiLabelBinarizer


def words(table):
    """Each row's values, with those of a list taken one by one."""
    return [
        [word for cell in row for word in (cell if isinstance(cell, list) else [cell])]
        for row in table.rows()
    ]


class VowpalWabbit:
    """`--cb_explore_adf -q UA`, given the ids and the features that frontlist is given."""

    def __init__(self, site, options, seed=0, anonymous=False):
        self._site, self._rng = site, np.random.default_rng(seed)
        self._options = f"--cb_explore_adf -q UA --quiet {options}"
        self.workspace = vowpalwabbit.Workspace(self._options)
        users = site.users.drop("user") if anonymous else site.users
        self.readers = [f"shared |U {' '.join(row)}" for row in words(users)]
        described = site.items.select("item", "section", "format").rows()
        self.stories = [f"|A {' '.join(row)}" for row in described]
        self._shown = []

    def pretrain(self, history):
        """From a file, which Vowpal Wabbit reads many times faster than it takes Python's calls."""
        site = self._site
        readers = {name: row for row, name in enumerate(site.users["user"])}
        stories = {name: row for row, name in enumerate(site.items["item"])}
        with tempfile.TemporaryDirectory() as folder:
            data, model = Path(folder, "history.txt"), Path(folder, "model")
            with data.open("w") as file:
                for (time,), hour in history.group_by("time", maintain_order=True):
                    live = site.live(time)
                    events = hour["user", "item", "click", "probability"].rows()
                    for user, item, click, chance in events:
                        place = int(live.searchsorted(stories[item]))
                        lines = self._lines(readers[user], live, place, chance, click)
                        file.write("\n".join(lines) + "\n\n")
            vowpalwabbit.Workspace(f"{self._options} -d {data} -f {model}").finish()
            self.workspace = vowpalwabbit.Workspace(f"{self._options} -i {model}")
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
            self.workspace.learn(self._lines(*shown, click))

    def _lines(self, reader, live, place, chance, click):
        lines = [self.stories[story] for story in live]
        lines[place] = f"0:{-click}:{chance:.6g} {lines[place]}"
        return [self.readers[reader], *lines]


class Mabwiser:
    """LinUCB or LinTS on indicators of the readers' features, with an arm for each live story.

    Rewards are clicks less the history's rate, so that a new arm starts as an average story. With
    `warm`, it starts as a copy of the live story that is most like it instead.
    """

    def __init__(self, site, policy, warm=False, seed=0):
        self._site, self._policy, self._warm, self._seed = site, policy, warm, seed
        readers = MultiLabelBinarizer().fit_transform(words(site.users.drop("user")))
        self._contexts = np.column_stack([np.full(len(readers), 3.0), readers])
        described = words(site.items.select("section", "format"))
        self._stories = MultiLabelBinarizer().fit_transform(described).tolist()

    def pretrain(self, history):
        site, self._rate = self._site, history["click"].mean()
        readers, stories = (
            history[role].replace_strict(table[role], range(len(table))).to_numpy()
            for role, table in (("user", site.users), ("item", site.items))
        )
        live = site.live(site.launch)
        kept = np.isin(stories, live)
        rewards = history["click"].to_numpy()[kept] - self._rate
        self._bandit = MAB(live.tolist(), self._policy, seed=self._seed)
        self._bandit.fit(stories[kept], rewards, self._contexts[readers[kept]])
        return self

    def choose(self, readers, time):
        bandit, live = self._bandit, set(self._site.live(time).tolist())
        new = sorted(live - set(bandit.arms))
        for story in new:
            bandit.add_arm(story)
        if new and self._warm:
            bandit.warm_start({story: self._stories[story] for story in bandit.arms}, 0.5)
        for story in sorted(set(bandit.arms) - live):
            bandit.remove_arm(story)
        self._shown = np.array(bandit.predict(self._contexts[readers])), self._contexts[readers]
        return self._shown[0][:, None]

    def learn(self, log):
        stories, contexts = self._shown
        self._bandit.partial_fit(stories, log["click"].to_numpy() - self._rate, contexts)
