import sys

import click

from tests.diagnoses import report
from tests.diagnoses.judge import failed_gates, judge
from tests.diagnoses.play import play


@click.command()
@click.argument("count", type=click.IntRange(1), default=200)
@click.option("--seed", default=2, help="Draws every scenario's sizes, rates and timing.")
@click.option("--only", type=int, multiple=True, help="Play this scenario, and tell its story.")
def main(count, seed, only):
    """Play COUNT incidents and COUNT look-alikes, and judge what Queuedeck tells of them."""
    verdicts = [judge(record) for record in play(seed, only or range(2 * count))]
    for verdict in verdicts:
        if only or not verdict.is_clean:
            click.echo(report.story(verdict) + "\n")
    click.echo(report.tables(verdicts))
    failures = failed_gates(verdicts)
    click.echo("\n".join(["", *failures]))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
