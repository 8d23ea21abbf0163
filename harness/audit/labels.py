"""Finds the numbers in a printed line, gives each a label, and reads from the words what kind it may be.

    [one.label for one in read_line("* Acc@1 81.2 loss 0.53 (0:00:12)")]     # ["Acc@1", "loss"]

The words alone decide little. `numbers.py` adds where and when the line was printed.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

Stage = Literal["training", "evaluation"]
Topic = Literal["metric", "other", "unknown"]
"""What a label names: a known metric, a time, rate, memory or setting, or nothing that is known."""

_METRIC = re.compile(
    r"m(acc|ap|ar|iou|dice|rr)|(acc|accuracy|accuracies|loss|losses|err|error|errors|f|fbeta|fscore|precision|prec|recall|auc|auroc|"
    r"auprc|ap|ar|iou|dice|top|score|scores|mse|mae|rmse|mape|r|psnr|ssim|lpips|fid|bleu|rouge|rougel|wer|cer|"
    r"ppl|perplexity|nll|correct|wrong|tp|fp|tn|fn|ndcg|kappa|mcc|corr|correlation|pearson|spearman|ece|"
    r"sensitivity|specificity|em|match|hits?|reward)"
)
_FAMILIES = ("acc", "loss", "f1|fbeta|fscore", "prec", "recall", "auc|auroc", "iou|jaccard")
_OTHER = re.compile(
    r"(run|wall|data|batch|cpu)?times?|elapsed|took|takes|taken|eta|duration|latency|speed|throughput|secs?|"
    r"seconds?|minutes|ms|fps|ips|[tg]?flop?s|mem|memory|ram|vram|rss|[kmg]i?b|bytes|allocated|reserved|gpu|cpu|"
    r"util|utilization|lr|learning|momentum|decay|wd|scaler|dropout|smoothing|threshold|thresh|thr|eps|epsilon|"
    r"seed|random|params?|parameters|version|python|torch|pytorch|cuda|progress|patience|hp|interval|pid|port"
)
_MAYBE_SETTING = re.compile(r"scale|norm|temperature|size|split|fraction|delta|weight|coef")
"""These end the names of settings, and of metrics too, as in `acc_norm`."""
_MAYBE_RESULT = re.compile(
    r"\b(mae|mse|rmse|mape|err|error|corr) (\w+ )?(time|duration|latency|speed|throughput|memory)$"
    r"|\b(val|valid|validation|test|eval|evaluation|dev) data$"
)
"""These end as times do, but `mae_speed` may be the error of a predicted speed, and `Test data` a score."""
_SETTING = re.compile(r"\b(loss scale|(grad|gradient|weight|param) norm|(model|batch|file) size)$")
_POSITIONS = re.compile(r"(global_?)?(epochs?|steps?|iters?|iterations?|it|batch|batches|data|rank|fold)")
"""These say what a number is only as a word of their own, and not as in `dice_epoch`."""
_COUNTED = re.compile(
    r"n|num|number|count|rows|samples|examples|images|tokens|batches|steps|support|seen|len"
)
_QUALIFIER = re.compile(r"on|at|over|after|with|using|across|for|per|of")
"""After a metric's name, these begin what only qualifies it, as in `accuracy on GPU 0`."""
_TIMED = re.compile(r"\b(time|took|takes|elapsed|latency|speed|throughput|memory|lr)\b")
_RATE = re.compile(r"/\s*(s|sec|it)\b|per[ _](s|sec|second)\b|^s\s*/", re.IGNORECASE)
_UNIT = re.compile(
    r"\s*(s|[mnuµ]s|secs?|seconds?|mins?|minutes?|h|hours?|[KMGT]i?B|bytes|[KMGB]|[GT]?FLOPs|fps|FPS|Hz|x|"
    r"\w+\s*(/|per )\s*(s|sec|second|it))\b(?![_@-]|\s*[:=]?\s*-?\.?\d)|\s*% *(done|complete)"
)
_MEASURED_IN = re.compile(r"(dB|[cmk]m|px|deg|degrees|pp|pts?|bits?|nats?|bp[bcd])\b")
"""Units that a result may have. Other letters right after a number make it a time, a size or a name."""
_STAGES: dict[Stage, re.Pattern[str]] = {
    "training": re.compile(
        r"\b(train|trn|running(?! (the|evaluation|inference|on)\b)"
        r"|(?<!after )(?<!post )(?<!finished )(?<!of )training(?! (is|done|complete|finished|ended)))\b"
    ),
    "evaluation": re.compile(r"\b(val|valid|validation|test|eval|evaluation|dev|best)\b"),
}
_OWN_VALUE = re.compile(r"rank|local|shard|gpu|process|worker|node", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PROGRESS_BAR = re.compile(r"(?<![\d.])\d+%\|([^\w\s]|\d? {2})|[━█▏▎▍▌▋▊▉╸╺]{3}.*\d|\[=*>[ .]*\]")
_NO_NUMBERS = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d(T[\d:.]+)?"  # A date.
    r"|(?<![\w.@-])\d+:\d\d(:\d\d([.,]\d+)?|(?![\d.]))"  # The time of day, or a duration.
    r"|(?<![\w.])v?\d+\.\d+\.\d[\w.+]*"  # A version or an address.
    r"|(?<![^\s'\"(=])(\w+:/|\.{0,2})/[A-Za-z_./]\S*"  # A path or a URL.
    r"|(?<![^\s'\"(])[^\s'\"(]*\.(py|pt|pth|ckpt|json|jsonl|csv|txt|log|yaml|npy|npz|safetensors|png|jpg)\b(:\d+)?"
    r"|\.{3,}(?=\d)"  # A row of dots that leads to a value.
    r"|\b(tensor|array|np\.\w+)\(|\b(device|dtype|grad_fn)=[^\s,)]+|torch\.Size\(.*?\)"
)
_NUMBER = re.compile(
    r"@\[.*?\]|@[\d.]+([:-][\d.]+(?=\s*[:=]))?"  # Part of a name, as in Acc@1 and mAP@0.5:0.95.
    r"|(?<![\w.])(?P<number>(?:(?<![\w)\]])[-+])?"
    r"(?:(?P<decimal>\d*\.\d+|\d+\.(?=[\s,\])]*[\d,\])])|\d+(?=[eE][-+]?\d))(?P<exponent>[eE][-+]?\d+)?"
    r"|(?<![A-Za-z]-)(?P<whole>\d+)|(?:nan|NaN|inf)\b))"
)
_VALUE_FOLLOWS = re.compile(r"(?P<words>( [A-Za-z]+){0,3})\)?\s*[:=]\s*[-.]?\d")
_MOST_WORDS = 6


class Reading(NamedTuple):
    label: str
    value: float
    resolution: float
    """One unit of the last digit that was printed."""
    is_whole: bool
    """Whether it is written as a counter is: with no point, exponent or percent sign."""
    topic: Topic
    stage: Stage | None
    """The stage that its label, or an earlier part of its line, names."""


def read_line(text: str, above: str = "") -> list[Reading]:
    """`above` is the last line before it that has words and no decimals, which may head a table."""
    text = without_colours(text)
    if _PROGRESS_BAR.search(text) or "Namespace(" in text:
        return []
    text = _NO_NUMBERS.sub(" ", text)
    found = [match for match in _NUMBER.finditer(text) if match["number"]]
    return list(_readings(text, found, _columns(text, found, without_colours(above))))


def read_logged(name: str, value: float) -> Reading:
    may_count = value.is_integer() or all(map(_COUNTED.fullmatch, _words(name)))  # Counts get averaged too.
    return Reading(name, value, 0.0, False, _topic(name, may_count), _stage(name))


def names_evaluation(label: str) -> bool:
    return _stage(label) == "evaluation"


def are_different_metrics(first: str, second: str) -> bool:
    """Tell whether two names are plainly those of different metrics, as `val_recall` and `F1Score` are."""
    ours, theirs = ({one for one in _FAMILIES if re.search(one, name.lower())} for name in (first, second))
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def names_rank(line: str) -> bool:
    """Tell whether a line says that its numbers are one rank's own."""
    return bool(_OWN_VALUE.search(line))


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def _readings(text: str, found: list[re.Match[str]], columns: list[str]) -> Iterator[Reading]:
    start, label, topic = 0, "", _topic("", False)
    pending = ""  # The start of a label that a number interrupts, as in "F1 at threshold 0.5: 0.81".
    heading = re.match(r"\W*(train|val\w*|test|eval\w*)(\W*epoch|\s*[]:|)-])", text, re.IGNORECASE)
    stage = _stage(heading[1]) if heading else None
    # In "train_loss 0.5, accuracy 0.8" the accuracy may be of either stage.
    has_sections = bool(heading or _STAGES["evaluation"].search(" ".join(_words(text))))
    is_matrix = len(found) > 1 and "[" in text and not re.search("[A-Za-z]", text)
    for index, match in enumerate(found):
        gap, after, start = text[start : match.start()], text[match.end() :], match.end()
        is_whole = bool(match["whole"]) and not after.lstrip().startswith("%")
        if words := _label(gap) or (_label(after.partition(",")[0]) if len(found) == 1 else ""):
            label, topic = words, _topic(words, is_whole)
            stage = _stage(words) or (stage if has_sections else None)
        if pending:
            label, topic = f"{pending} {words}".strip(), "metric"
        pending = f"{words} {match['number']}" if _is_part_of_label(words, after, is_whole) else ""
        reading = Reading(
            label or "value", float(match["number"]), _resolution(match), is_whole, topic, stage
        )
        if (from_end := len(found) - index) <= len(columns):
            name = f"{label} {columns[-from_end]}".strip()
            reading = reading._replace(label=name, topic=_topic(columns[-from_end], is_whole))
        if pending or _has_other_unit(after, label) or (is_whole and gap.strip() == "/"):
            reading = reading._replace(topic="other")
        elif is_matrix:
            reading = reading._replace(is_whole=False)
        elif is_whole and not words and columns:
            reading = reading._replace(topic="unknown")
        yield reading
        if reading.is_whole and reading.topic != "metric" and gap.strip() != "/" and after[:1] != "/":
            # It numbers what follows, as in "class 3: 0.5", and tells nothing of its kind.
            label, topic = f"{label} {match['number']}".strip(), "unknown"


def _has_other_unit(after: str, label: str) -> bool:
    """Tell whether what follows a number makes it no result. An error may be in metres or in kelvin."""
    if _MEASURED_IN.match(after) or (_is_metric(label) and re.match(r"\s*[mK]\b", after)):
        return False
    return bool(_UNIT.match(after) or re.match(r"[A-Za-z]", after))


def _is_part_of_label(before: str, after: str, is_whole: bool) -> bool:
    """Tell whether a number only qualifies a metric, as in "accuracy after 10 steps: 0.81"."""
    words, rest = _words(before), _VALUE_FOLLOWS.match(after)
    if not rest or not any(map(_METRIC.fullmatch, words[:-1])):
        return False
    return not rest["words"] or (is_whole and (words[-1] == "the" or bool(_QUALIFIER.fullmatch(words[-1]))))


def _is_metric(label: str) -> bool:
    return any(map(_METRIC.fullmatch, _words(label)[-1:]))


def _columns(text: str, found: list[re.Match[str]], above: str) -> list[str]:
    """Return the headings of a table's last columns, if this line is a row of one."""
    if len(found) < 2 or re.search("[A-Za-z[]", text[found[0].end() :]):
        return []
    cells = re.split(r"\s*[|│┃]\s*|\s{2,}|\t", above.strip(" |│┃"))
    headings = cells if len(cells) > 1 else above.split()
    return headings if 1 < len(headings) <= len(found) + 1 else []


def _label(text: str) -> str:
    """Return the last clause of a text that has a word, without the punctuation around it."""
    clauses = re.split(r"[,;│┃{}]|[.!] |\|(?![^[]*\])", text)
    clause = next((one for one in reversed(clauses) if re.search(r"[^\W\d_]", one)), "")
    clause = re.sub(r"['\"]", "", clause).strip(" \t:=*([)%-></")
    return " ".join(clause.split()[-_MOST_WORDS * (3 if "@[" in clause else 1) :]).lstrip("]: ")


def _words(label: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", label).lower())


def _topic(label: str, is_whole: bool) -> Topic:
    """Go by the last word that is known, so that `loss_scale` is a setting and `gpu_loss` a metric."""
    words = _words(label)
    if not words or (_MAYBE_RESULT.search(" ".join(words)) and not _RATE.search(label)):
        return "unknown"
    qualified = (_METRIC.fullmatch(one) and _QUALIFIER.fullmatch(other) for one, other in pairwise(words))
    if not is_whole and any(qualified) and not _RATE.search(label) and not _TIMED.search(" ".join(words)):
        return "metric"
    if _RATE.search(label) or _POSITIONS.fullmatch(label.split()[-1].lower()):
        return (
            "metric" if not is_whole and any(map(_METRIC.fullmatch, words[:-2])) and " " in label else "other"
        )
    if (is_whole and _COUNTED.fullmatch(words[-1])) or _SETTING.search(" ".join(words)):
        return "other"
    for word in reversed(words):
        if _MAYBE_SETTING.fullmatch(word):
            return "unknown"
        if _METRIC.fullmatch(word):
            # In "accuracy on the 10000 test images", the whole number is no accuracy.
            is_other_count = word != words[-1] or label.lower().endswith("top")
            return "unknown" if is_whole and is_other_count else "metric"
        if _OTHER.fullmatch(word) or (is_whole and _COUNTED.fullmatch(word)):
            return "other"
    return "unknown"


def _stage(label: str) -> Stage | None:
    words = " ".join(_words(label))
    places = {match.start(): stage for stage, pattern in _STAGES.items() for match in pattern.finditer(words)}
    return places[max(places)] if places else None


def _resolution(match: re.Match[str]) -> float:
    if not (match["decimal"] or match["whole"]):
        return 0.0
    decimals = len((match["decimal"] or "").partition(".")[2])
    return float(f"1e{int((match['exponent'] or 'e0')[1:]) - decimals}")
