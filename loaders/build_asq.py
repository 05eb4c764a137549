"""Build every config of ASQ as Parquet: python loaders/build_asq.py [OUT]

`ASQ_SOURCE` names a local copy of the release. Researchy's configs have qrels only where `CLUEWEB22_HOME` is set.
"""

import sys

import asq_datasets as asq

if __name__ == "__main__":
    print(asq.build(list(asq.list_subsets().index), *sys.argv[1:2]).to_string())
