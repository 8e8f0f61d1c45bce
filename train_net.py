#!/usr/bin/env python
"""Train or evaluate a model, with Detectron2's flags. The same as `panoptic-comp train`."""

import sys

from panoptic_comp.commands import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
