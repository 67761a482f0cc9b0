import sys

import click

from tests.truth import report
from tests.truth.running import run, tells_enough


@click.command()
@click.argument("count", type=click.IntRange(1), default=500)
@click.option("--first", default=1, help="The seed of the first scenario.")
@click.option("--seed", "seeds", type=int, multiple=True, help="Run this one and show its ledger.")
@click.option("--at-once", type=click.IntRange(1), default=24, help="Scenarios to run together.")
def main(count, first, seeds, at_once):
    """Run COUNT seeded scenarios, and hold what Queuedeck reports against their ledgers."""
    results = []
    for result in run(seeds or range(first, first + count), at_once):
        results.append(result)
        if seeds:
            click.echo(report.story(result) + "\n")
        elif result.faults:
            click.echo(report.faults(result))
    click.echo(report.table(results))
    failing = sorted(each.record.scenario.seed for each in results if each.faults)
    if failing:
        click.echo(f"Faults, each to be run again with --seed: {' '.join(map(str, failing))}")
    vague = not seeds and not tells_enough(results)
    if vague:
        click.echo("It could not tell in more than one scenario in ten.")
    sys.exit(bool(failing or vague))


if __name__ == "__main__":
    main()
