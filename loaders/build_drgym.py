"""Build the DeepResearchGym log as the Parquet config `drgym`: python loaders/build_drgym.py [OUT]

`DRGYM_SOURCE` names a local copy of the release.
"""

import sys

import asq_datasets as asq

if __name__ == "__main__":
    print(asq.build("drgym", *sys.argv[1:2]).to_string())
