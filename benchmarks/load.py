"""Put an export under load, and print its memory, or how often one client fails for another.

python -m benchmarks.load EXPORT [--requests N] [--impatient]
"""

import argparse
import os

from benchmarks import report
from keras_bert_layers.inference.manifest import find_export, read_manifest
from keras_bert_layers.serving.instructions import variables
from tests.serving.clients import ask


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=find_export)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--impatient", action="store_true", help="some clients give up early")
    args = parser.parse_args()
    os.environ |= variables(read_manifest(args.export)["target"])
    found, _ = ask(args.export, "impatient" if args.impatient else "varied", args.requests)
    print(report.stamp())
    if args.impatient:
        print(
            "{timed_out:.1%} of the impatient failed; {others_failed:.1%} of others".format(**found)
        )
    else:
        added = [size - found["libraries"] for size in (*found["sizes"], found["peak"])]
        print(f"MB added after each tenth: {added[:-1]}; at the peak: {added[-1]}")


if __name__ == "__main__":
    main()
