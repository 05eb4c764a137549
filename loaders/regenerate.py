"""Collect one of the paper's subsets again: python loaders/regenerate.py CONFIG --endpoint URL

Other options go to `asq collect`, and replace the recipe's. The subset is written to regenerated/CONFIG.
"""

import argparse
import shlex
import sys
import tomllib
from pathlib import Path

from asq_datasets.cli.main import run

RECIPES = tomllib.loads(Path(__file__).with_name("recipes.toml").read_text(encoding="utf-8"))


def command(config: str) -> list[str]:
    """The arguments of `asq` that make this config."""
    settings = {}
    for kind, name in zip(("agent", "corpus", "retriever"), config.split("-"), strict=True):
        settings |= RECIPES[kind][name]
    argv = ["collect"]
    for name, value in (RECIPES["all"] | settings | {"out": f"regenerated/{config}"}).items():
        argv += [f"--{name}" if len(name) > 1 else f"-{name}", *([] if value is True else [str(value)])]
    return argv


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("config", choices=RECIPES["configs"], metavar="CONFIG", help=", ".join(RECIPES["configs"]))
    parser.add_argument("--print", action="store_true", help="print the asq command, and do not run it")
    args, others = parser.parse_known_args(argv)
    collect = [*command(args.config), *others]
    if args.print:
        print(shlex.join(["asq", *collect]))
        return 0
    return run(collect)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
