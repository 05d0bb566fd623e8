"""Fetches or exports the zoo's models, and prints where they are."""

import argparse

from zoo.catalogue import MODELS, fetch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME")
    for name in parser.parse_args().models:
        print(fetch(name), flush=True)


if __name__ == "__main__":
    main()
