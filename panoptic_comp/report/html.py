"""Pages that are one file, open offline, and escape all text."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from panoptic_comp.errors import UserError
from panoptic_comp.files import write_text
from panoptic_comp.report.labels import interval, label, number, significance

_MARK = '<meta name="generator" content="panoptic-comp">'


def write_page(path: Path, template: str, **values: Any) -> Path:
    if path.exists() and _MARK.encode() not in path.read_bytes():
        raise UserError(f"{path} was not written by panoptic-comp. Choose another folder.")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("panoptic_comp.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (data_url, interval, label, number, significance):
        environment.filters[function.__name__] = function
    write_text(path, environment.get_template(template).render(values))
    return path


def data_url(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
