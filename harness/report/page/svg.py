"""Embed a figure in the page as an image. Unlike inline markup, an image cannot act on the page."""

import re
from urllib.parse import quote
from xml.etree import ElementTree

_SVG, _XLINK = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}"
_GEOMETRY = ("d", "x", "y", "width", "height", "transform")
# The fallbacks are narrower than the font that the figures were laid out for, so text always fits.
_FALLBACKS = "'DejaVu Sans', Helvetica, Arial, sans-serif"


def data_url(svg: bytes) -> str:
    """Shrink an SVG to about a third, by rounding to 0.1 pt and sharing styles, and return it as a URL."""
    root = ElementTree.fromstring(svg)
    styles: dict[str, str] = {}
    for element in root.iter():
        _simplify(element, styles)
    _ungroup(root)
    rules = "".join(f".{name}{{{style}}}" for style, name in styles.items())
    ElementTree.SubElement(root, "style").text = rules.replace("'DejaVu Sans'", _FALLBACKS)
    root.set("xmlns", _SVG.strip("{}"))
    text = ElementTree.tostring(root, encoding="unicode").replace(" />", "/>")
    # The result is safe between single quotes, where the page's template puts it.
    return "data:image/svg+xml," + quote(text, safe=' "<>=/:;,(){}*')


def _simplify(element: ElementTree.Element, styles: dict[str, str]) -> None:
    element.tag, element.tail = element.tag.removeprefix(_SVG), None
    if element.tag not in ("text", "style"):
        element.text = None
    attributes = element.attrib
    if element.tag == "g":
        attributes.pop("id", None)
    if link := attributes.pop(f"{_XLINK}href", None):
        attributes["href"] = link
    if attributes.get("transform", "").startswith("rotate(-0 "):
        del attributes["transform"]
    if style := attributes.pop("style", None):
        attributes["class"] = styles.setdefault(style, f"s{len(styles)}")
    for name in _GEOMETRY:
        if name in attributes:
            rounded = re.sub(r"\d+\.\d+", lambda number: f"{round(float(number[0]), 1):g}", attributes[name])
            attributes[name] = re.sub(r"\s*([MLCQz])\s*", r"\1", rounded) if name == "d" else rounded


def _ungroup(parent: ElementTree.Element) -> None:
    for child in parent:
        _ungroup(child)
    unwrapped = (child if child.tag == "g" and not child.attrib else [child] for child in parent)
    parent[:] = [element for elements in unwrapped for element in elements]
