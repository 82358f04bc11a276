"""`frontlist replay`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from frontlist.cli import options
from frontlist.cli.output import Missing, Report, check_report, progress_bar, show_findings


def replay(
    log: options.Log,
    *,
    policy: Annotated[
        list[str], Option(metavar="NAME", help="random, fixed:ITEM, popular, or a model file.")
    ],
    explore: Annotated[bool, Option("--explore", help="Let models explore.")] = False,
    learn: Annotated[bool, Option("--learn", help="Let models learn from their matches.")] = False,
    delay: Annotated[float, Option(min=0, help="Seconds before a response is learned.")] = 60,
    learn_every: Annotated[int | None, Option(min=1, help="Decisions between updates.")] = None,
    reward: Annotated[str | None, Option(metavar="COLUMN", help="Default: the response.")] = None,
    missing: Missing = None,
    reward_model: Annotated[
        Path | None, Option(metavar="MODEL", help="Narrows the doubly robust estimate.")
    ] = None,
    pools: options.Pools = None,
    uniform: options.Uniform = False,
    report: Report = None,
    reading: options.Reading,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Estimate what policies would have earned, from a log with probabilities."""
    from frontlist.evaluation.replaying.replay import replay

    check_report(report)
    with progress_bar("Replaying") as progress:
        findings = replay(
            log, policy, pools=pools, reward=reward, missing=missing, reward_model=reward_model,
            uniform=uniform, explore=explore, learn=learn, delay=delay, learn_every=learn_every,
            seed=seed, progress=progress, **reading,
        )  # fmt: skip
    show_findings(findings, report, as_json)
