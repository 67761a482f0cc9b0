import sys

import click

from tests.truth.running import tells_enough
from tests.truth.tasks.running import run, story, table
from tests.truth.tasks.scenario import draw


@click.command()
@click.argument("count", type=click.IntRange(1), default=160)
@click.option("--first", default=1, help="The seed of the first scenario.")
@click.option("--seed", "seeds", type=int, multiple=True, help="Run this one and show its ledger.")
@click.option("--at-once", type=click.IntRange(1), default=8, help="Scenarios to run together.")
def main(count, first, seeds, at_once):
    """Run COUNT seeded scenarios with job frameworks' real workers."""
    results = []
    for result in run(map(draw, seeds or range(first, first + count)), at_once):
        results.append(result)
        if seeds or result.faults:  # real workers may not do the same again
            click.echo(story(result) + "\n")
    click.echo(table(results))
    vague = not seeds and not tells_enough(results)
    if vague:
        click.echo("It could not tell in more than one scenario in ten.")
    sys.exit(vague or any(each.faults for each in results))


if __name__ == "__main__":
    main()
