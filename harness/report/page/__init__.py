"""Render `index.html`, a single file that needs no other file and no network."""

import json
import os
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...store import Manifest
from .. import adoption, conclusions, environment, headline
from ..caveats import caveats
from ..data import ReportData
from ..escape import printable
from ..failures import failures, reproduce
from ..figures import Topic
from ..tables import audit, contents, history, profiles, timings, values, verdicts
from ..units import counted
from .svg import data_url

_LONGEST_SCRIPT = 8000


def render(
    data: ReportData, topics: Sequence[Topic], folder: Path, *, exports: Sequence[str], link_figures: bool
) -> str:
    """Return the page's HTML, with links that work from `folder`."""
    filters = {
        "link": lambda file: quote(os.fsencode(os.path.relpath(file.resolve(), folder.resolve()))),
        "command": lambda file: reproduce(file.relative_to(data.run.path)),
        "stored": data.file,
    }
    return fill(
        "page.html.jinja",
        data.run.manifest,
        filters,
        data=data,
        runs=[*data.earlier, data.run],
        outcome=conclusions.outcome(data),
        fastest=headline.paragraphs(data),
        undecided=headline.undecided(data),
        introduction=adoption.INTRODUCTION,
        adoption=adoption.lines(data),
        fusing=conclusions.fusing(data),
        faults=conclusions.faults(data),
        caveats=caveats(data),
        audit=audit.tables(data),
        value_tables=values.for_summary(data),
        topics=topics,
        winners=timings.winners(data),
        changes=history.before_and_after(data),
        cases=contents.cases(data),
        sites=profiles.sites,
        tally=verdicts.status_counts(data),
        skipped=verdicts.skipped(data),
        failures=failures(data),
        exports=exports,
        link_figures=link_figures,
    )


def fill(
    template: str, manifest: Manifest, filters: Mapping[str, Callable[..., object]], **values: object
) -> str:
    """Fill a template that extends `frame.html.jinja`, which has a page's head and its environment."""
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "sort.js"))
    templates = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    templates.filters |= {
        "source": _source,
        "data_url": lambda svg: Markup(data_url(svg)),
        "counted": counted,
    }
    templates.filters |= filters
    return templates.get_template(template).render(
        **values,
        manifest=manifest,
        environment=environment,
        config=json.dumps(manifest.config, indent=2, ensure_ascii=False),
        style=Markup(style),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _as_text(value: object) -> object:
    """Spell out characters that are invisible or cannot be encoded. Jinja2 escapes the markup."""
    return printable(value, lines=True) if isinstance(value, str) and not isinstance(value, Markup) else value


def _source(file: Path) -> str:
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            text = stream.read(_LONGEST_SCRIPT + 1)
    except OSError as error:
        return f"It cannot be read: {error.strerror}."
    return text if len(text) <= _LONGEST_SCRIPT else f"{text[:_LONGEST_SCRIPT]}\n… The rest is in the file."
