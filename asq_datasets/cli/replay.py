"""`asq replay`."""

from typing import TYPE_CHECKING, Any

from asq_datasets.cli import options
from asq_datasets.cli.options import Args

if TYPE_CHECKING:
    import pandas as pd

    from asq_datasets.replaying.agents import Reports

TABLES = {  # each is the attribute of `Report` with that name, but for `compare` and `agents`
    "summary": "Summary",
    "first-and-later": "Step 1 apart from later steps",
    "compare": "Against the baseline",
    "intervals": "95% intervals",
    "by-step": "By step",
    "per-trace": "Per trace",
    "coverage": "Judged shares",
    "assessability": "Assessability",
    "organic": "Agent's searches against human questions",
    "organic-agreement": "Agreement in order with human questions",
    "validity": "Against the logged rankings",
    "departures": "First departure from the logged rankings",
    "overlap": "Overlap between pipelines",
    "speed": "Speed",
    "agents": "Agents, on the questions that they share",
}


def add(commands: Any) -> None:
    parser = options.command(commands, "replay", _run, "Score retrievers on agents' searches.")
    options.add_subset(parser, many=True)
    options.add_pipelines(parser)
    parser.add_argument("--measure", nargs="+", action="extend", metavar="M", help="such as EvidenceRecall or nDCG@3")
    parser.add_argument("--table", nargs="+", action="extend", choices=TABLES, metavar="T", help=", ".join(TABLES))
    parser.add_argument("--baseline", metavar="ROW", help="print the comparison with this row, such as logged")
    options.add_context(parser)
    options.add_sampling(parser)
    options.add_scheduler(parser)
    options.add_format(parser)


def _run(args: Args) -> str:
    from asq_datasets.replaying.replay import replay

    reports = replay(
        [options.load_subset(args, subset) for subset in args.subset],
        options.chosen_pipelines(args),
        k=args.k,
        measures=args.measure,
        limit=args.limit,
        seed=args.seed,
        context=args.context,
        scheduler=args.scheduler,
    )
    names = args.table or _default_tables(args, reports)
    tables = {TABLES[name] if args.format != "json" else name: _table(name, reports, args) for name in names}
    if "agents" in names and len(reports) > 1 and len(names) > 1:
        first = next(iter(reports))
        tables[f"Agents against {first}" if args.format != "json" else "compare-agents"] = reports.compare_agents(first)
    return options.output(args, tables, list(dict.fromkeys(note for r in reports.values() for note in r.notes)))


def _default_tables(args: Args, reports: "Reports") -> list[str]:
    if args.format != "table":
        return ["compare" if args.baseline else "summary"]
    if not any(report.population.judged for report in reports.values()):
        return ["summary", "overlap"]
    return ["summary", "first-and-later", *(["compare"] if args.baseline else [])]


def _table(name: str, reports: "Reports", args: Args) -> "pd.DataFrame":
    import pandas as pd

    if name == "agents":
        return reports.agents
    tables = {
        subset: report.compare(args.baseline or next(iter(report.scores)))
        if name == "compare"
        else getattr(report, name.replace("-", "_"))
        for subset, report in reports.items()
    }
    if len(tables) == 1:
        return tables.popitem()[1]
    stacked = pd.concat(tables, names=["subset"])
    return stacked if stacked.index.names[-1] else stacked.droplevel(-1)
