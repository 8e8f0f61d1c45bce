"""A regular package, or the `tests` of a Detectron2 checkout on the path would hide this one."""
