"""Save two W&B workspaces: one for training runs, and one for evaluations of a config."""

from collections.abc import Sequence

from lightning_modules.cli import evaluate_solvers
from lightning_modules.cli.loading import uncollected
from lightning_modules.cli.parsing import new_parser


def run(arguments: Sequence[str]) -> None:
    parser = new_parser("dashboard", __doc__)
    parser.add_argument("--project", type=str | None, help="By default, the config's.")
    parser.add_argument("--entity", type=str | None, help="By default, the login's own.")
    parser.add_argument("--dry_run", action="store_true", help="List the panels; save nothing.")
    evaluate_solvers.add_settings(parser)
    settings, _ = evaluate_solvers.parse_settings(parser, arguments)
    with uncollected():
        from lightning_modules.reporting.dashboards import publish

    publish(settings)
