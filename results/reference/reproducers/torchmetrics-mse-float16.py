# Shows a fault in a metric.
#
# torchmetrics, mse, scenario float16: wrong
#
# the value is inf, but 668.939 was expected
#
# Run this file with python. It starts its own ranks, and each takes the steps in play(). It exits with 1
# while the fault is there, with 0 once it is gone, and with 3 if a value cannot be judged. If a step hangs,
# each rank prints its stack. To set how long they wait first, give the number of seconds as an argument.

import faulthandler
import multiprocessing
import numpy as np
import os
import re
import sys
import tempfile
import torch
import torch.distributed as dist
import traceback
from collections.abc import Mapping
from collections.abc import Set
from dataclasses import dataclass
from dataclasses import field
from dataclasses import fields
from dataclasses import is_dataclass
from dataclasses import replace
from numbers import Number
from torch.multiprocessing.spawn import ProcessContext
from torch.multiprocessing.spawn import ProcessExitedException
from types import SimpleNamespace as Context


def play(rank, device):
    metric = create(device, {})
    yield None
    metric.update(*runs([5, 14, 10, 9, 11, 21, 4, 7, 6, 11], torch.tensor([105.0, 114.0, 123.0, 67.0, 67.0,
        69.0, 115.0, 128.0, 99.0, 154.0], dtype=torch.float16), torch.tensor([87.0, 94.0, 96.0, 89.0, 85.0,
        95.0, 91.0, 100.0, 82.0, 112.0], dtype=torch.float16)))
    yield mismatch(metric.compute(), Expectation(668.9387755102041, tolerance=0.001953125))


def create(device, params, group=None):
    rank, world_size = place(group)
    where = dict(device=device, rank=rank, world_size=world_size, group=group, backend='torch')
    ctx = Context(**where, params=params, sync=None)
    return regression_metric(ctx, kind='MeanSquaredError')


def regression_metric(ctx, kind, **options):
    from torchmetrics import regression
    return getattr(regression, kind)(process_group=ctx.group, **options).to(ctx.device)


def place(group=None):
    """Return this process's rank in the group, and the group's size."""
    return (dist.get_rank(group), dist.get_world_size(group)) if dist.is_initialized() else (0, 1)


def join(rank, world_size, kind, folder):
    torch.set_num_threads(1)
    device = torch.device(kind)
    if kind == 'cuda':
        device = torch.device(kind, rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if folder:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size))
        loopback = 'lo0' if sys.platform == 'darwin' else 'lo'
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        backend = 'nccl' if kind == 'cuda' and world_size <= torch.cuda.device_count() else 'gloo'
        dist.init_process_group(backend, f'file://{folder}/store', rank=rank, world_size=world_size)
    return device


NOT_JUDGED = 'not judged'


class NotApplicable(Exception):
    """The metric does not offer what a step asks for, so the program says nothing about it."""


def play_rank(play, rank, meeting, unjudged, device, folder, seconds):
    """Ranks meet at each `yield` of `play`, which gives a fault, "" for none, or None for no check."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(seconds, 120), exit=True)
    failed = False
    try:
        for fault in play(rank, join(rank, meeting.parties, device, folder)):
            if fault is not None:
                print(f"rank {rank}: {fault or 'as expected'}\n", end='', flush=True)
            if fault and fault.startswith(NOT_JUDGED):
                unjudged.set()
            elif fault:
                failed = True
            faulthandler.dump_traceback_later(2 * seconds, exit=True)
            meeting.wait()
            faulthandler.dump_traceback_later(seconds, exit=True)
    except NotApplicable as reason:
        print(f'rank {rank}: nothing more to check, since {reason}', flush=True)
    except BaseException:
        traceback.print_exc()
        failed = True
    os._exit(failed)


def run_ranks(play, hash_seeds, device, seconds, joined):
    """Start a rank for each seed, and exit if one fails. Tell whether every value was judged."""
    context = multiprocessing.get_context('spawn' if any(hash_seeds) else 'fork')
    meeting, unjudged, ranks = (context.Barrier(len(hash_seeds)), context.Event(), [])
    with tempfile.TemporaryDirectory() as folder:
        for rank, seed in enumerate(hash_seeds):
            if seed:
                os.environ['PYTHONHASHSEED'] = seed
            arguments = (play, rank, meeting, unjudged, device, folder if joined else None, seconds)
            ranks.append(context.Process(target=play_rank, args=arguments))
            ranks[-1].start()
        try:
            running = ProcessContext(ranks, [''] * len(ranks))
            while not running.join():
                pass
        except ProcessExitedException as error:
            sys.exit(f'FAILED: {error}')
    return not unjudged.is_set()


def run(play, world_size, device, seconds, joined=True, hash_seeds=()):
    """Play on forked ranks, which start at once. If they pass, play on new interpreters with `hash_seeds`."""
    seconds = float(sys.argv[1]) if sys.argv[1:] else seconds
    judged = run_ranks(play, [None] * world_size, device, seconds, joined)
    if hash_seeds:
        print("Again, in ranks that hash strings differently, as a real job's do:", flush=True)
        judged &= run_ranks(play, list(hash_seeds), device, seconds, joined)
    if not judged:
        print(f'{NOT_JUDGED}: no fault was seen, but a value could be shown neither right nor wrong')
        sys.exit(3)
    print('passed')


def runs(copies, *inputs):
    """Repeat each row as often as `copies` says."""
    return [x.repeat_interleave(torch.tensor(copies, device=x.device), dim=0) for x in inputs]


def map_entries(function, value, path=()):
    if isinstance(value, Mapping):
        return {key: map_entries(function, part, (*path, key)) for key, part in value.items()}
    return function(path, np.asarray(value))


def shown(value):
    return map_entries(lambda _, one: one.tolist() if one.size <= 20 else f'an array of {one.shape}', value)


_UNREADABLE = '<an object of type '


def _array_of(result):
    if isinstance(result, str | bytes):
        return np.array(''.join(result) if isinstance(result, str) else repr(result), dtype=object)
    try:
        if hasattr(result, 'detach'):
            result = result.detach().cpu()
            result = (result.float() if str(result.dtype) == 'torch.bfloat16' else result).numpy(force=True)
        array = np.array(result)
        if array.dtype.kind == 'c':
            return np.stack([array.real, array.imag], axis=-1)
        if array.dtype.kind in 'biuf':
            return array
        if array.ndim or isinstance(result, np.ndarray):
            return value_of(array.tolist())
        if isinstance(result, Number):
            return np.array(result, dtype=np.float64)
    except Exception:
        pass
    return np.array(f'{_UNREADABLE}{type(result).__name__}>', dtype=object)


def is_text(entry):
    return entry.dtype.kind == 'O'


def entries(value, path=()):
    if not isinstance(value, Mapping):
        return {} if value is None else {path: np.asarray(value)}
    return {place: one for key, part in value.items() for place, one in entries(part, (*path, key)).items()}


def unreadable(value):
    """List the entries that stand for objects which are neither numbers nor text."""
    texts = {path: one for path, one in entries(value).items() if is_text(one) and one.size}
    return [path for path, one in texts.items() if all((text.startswith(_UNREADABLE) for text in one.flat))]


def _describe(value):
    if not isinstance(value, np.ndarray):
        return 'None' if value is None else 'a dictionary'
    if not is_text(value):
        return 'an array' if value.ndim else 'a number'
    return str(value.flat[0])[1:-1] if unreadable(value) else 'text'


def form_mismatch(computed, expected):
    """Say how `computed` differs from `expected` in type, keys or shape. Return "" if it does not."""
    if isinstance(expected, Mapping):
        wanted = ', '.join(map(str, expected))
        if not isinstance(computed, Mapping):
            return f'the result is {_describe(computed)}, but a dictionary of {wanted} was expected'
        if set(computed) != set(expected):
            return f"the keys are {', '.join(map(str, computed)) or 'none'}, but should be {wanted}"
        found = ((key, form_mismatch(computed[key], part)) for key, part in expected.items())
        return next((f'{key}: {mismatch}' for key, mismatch in found if mismatch), '')
    expected = np.asarray(expected)
    if not isinstance(computed, np.ndarray) or is_text(computed) != is_text(expected):
        return f'the result is {_describe(computed)}, but should be {_describe(expected)}'
    if computed.shape != expected.shape:
        return f'the shape is {computed.shape}, but should be {expected.shape}'
    return ''


def value_of(result):
    """Copy a result. A list or a tuple becomes one array if it can, and otherwise a dictionary by position.

    An object that is neither a number nor text becomes a text that names its type, and None is dropped.
    """
    if is_dataclass(result) and (not isinstance(result, type)):
        result = {field.name: getattr(result, field.name) for field in fields(result)}
    if isinstance(result, Set):
        result = sorted(result, key=repr)
    if not isinstance(result, Mapping | list | tuple):
        return None if result is None else _array_of(result)
    items = result.items() if isinstance(result, Mapping) else enumerate(result)
    parts = {key if type(key) is int else f'{key}': value_of(part) for key, part in items}
    found = {key: part for key, part in parts.items() if part is not None}
    if parts and (not found):
        return None
    if isinstance(result, Mapping) or len(found) < len(parts):
        return found
    if not found:
        return np.array([])
    if any((form_mismatch(part, found[0]) for part in found.values())):
        return found
    rows = [entries(part) for part in found.values()]
    return map_entries(lambda path, _: np.stack([row[path] for row in rows]), found[0])


def mismatch(result, expectation):
    """Say what is wrong with a result, by the very comparison that found the fault."""
    comparison = expectation.compare(result)
    if comparison.passed:
        return ''
    if comparison.undecided:
        return f'{NOT_JUDGED}: {comparison.reason}'
    got, expected = (shown(value_of(one)) for one in (result, expectation.value))
    return f'got {got}, expected {expected} ({comparison.reason})'


RELATIVE = 0.0001


def without(value, left_out, path=()):
    """Empty the entries that are left out, and set single elements that are left out to zero."""
    if path in left_out:
        mask = left_out[path]
        if mask is None or getattr(value, 'shape', None) != mask.shape:
            return {}
        return np.where(mask, np.zeros_like(value), value)
    if not left_out or not isinstance(value, Mapping):
        return value
    parts = {key: without(part, left_out, (*path, key)) for key, part in value.items()}
    return {key: part for key, part in parts.items() if not isinstance(part, Mapping) or part}


@dataclass(frozen=True)
class Comparison:
    passed: object
    error: object
    'The largest error, relative to the value or its terms. It is finite, or None if there is none.'
    reason: object = ''
    undecided: object = False
    'Whether a value that has not passed may be right all the same, so that it is no failure either.'


def _differ_by_rounding(got, want, tolerance):
    """Compare the decimals in two texts as numbers. Rounding may also flip a last digit that says little."""
    first, second = (re.split('(\\d+\\.\\d+)', text) for text in (got, want))
    if first[::2] != second[::2]:
        return False
    for one, other in zip(first[1::2], second[1::2], strict=True):
        allowed, last_digit = (tolerance * float(other), 10.0 ** (-len(other.partition('.')[2])))
        if last_digit <= 10 * allowed:
            allowed = max(allowed, 1.5 * last_digit)
        if abs(float(one) - float(other)) > allowed:
            return False
    return True


def _place(flat_index, array):
    return f' at {[int(i) for i in np.unravel_index(flat_index, array.shape)]}' if array.ndim else ''


def _compare_texts(computed, expected, tolerance):
    for at, (got, want) in enumerate(zip(computed.flat, expected.flat, strict=True)):
        if got != want and (not _differ_by_rounding(got, want, tolerance)):
            reason = f'the text{_place(at, expected)} is {got!r:.200}, but {want!r:.200} was expected'
            return Comparison(False, None, reason)
    return Comparison(True, 0.0)


def finite(entry):
    """Convert to float64, with zeros in place of text and of what is not finite."""
    entry = np.asarray(entry)
    if is_text(entry):
        return np.zeros(entry.shape)
    return np.asarray(np.nan_to_num(entry.astype(np.float64), posinf=0.0, neginf=0.0))


def _compare_numbers(computed, expected, scale, tolerance):
    same = (computed == expected) | np.isnan(computed) & np.isnan(expected)
    if same.all():
        return Comparison(True, 0.0)
    got, want = (computed.astype(np.float64), expected.astype(np.float64))
    if (not_finite := (~same & ~(np.isfinite(got) & np.isfinite(want)))).any():
        at = int(np.argmax(not_finite))
        reason = f'the value{_place(at, got)} is {got.flat[at]:g}, but {want.flat[at]:g} was expected'
        return Comparison(False, None, reason)
    size = np.maximum(np.abs(want), finite(scale))
    errors = np.where(same, 0.0, np.nan_to_num(np.where(size > 0, np.abs(got - want) / size, 1.0)))
    if expected.dtype.kind != 'f':
        at = int(np.argmax(~same))
        reason = f'the count{_place(at, got)} is {computed.flat[at]}, but must be exactly {expected.flat[at]}'
        return Comparison(False, float(errors.max()), reason)
    at = int(np.argmax(errors))
    error = float(errors.flat[at])
    if error <= tolerance:
        return Comparison(True, error)
    reason = f'the relative error{_place(at, got)} is {error:.3g}, above the tolerance of {tolerance:.3g}'
    return Comparison(False, error, reason)


@dataclass(frozen=True)
class Expectation:
    """An expected value and its tolerance. It is small and picklable, to be cached and sent to ranks."""
    value: object
    'A number, an array or a dictionary of them. Integers are counts, and must be met exactly.'
    scale: object = 0.0
    'The size of the terms: one number, or a number or array for each key of `value`.'
    undefined: object = ''
    "Why the metric is undefined on these rows, if it is. `value` is then only this project's convention."
    tolerance: object = RELATIVE
    wider: object = field(default_factory=dict, kw_only=True)
    'The tolerances of those entries that have a wider one of their own.'
    left_out: object = field(default_factory=dict, kw_only=True)
    'What is not compared. `value` is without it.'
    mismatch: object = field(default='value', kw_only=True)

    @property
    def defined(self):
        return not self.undefined

    @property
    def widest(self):
        return max([self.tolerance, *self.wider.values()])

    def deciding(self, computed):
        """Return the expectation that decides on `computed`, where there are several to meet."""
        return self

    def loosened(self, tolerance):
        """Allow an approximation this relative error, in counts too."""
        if not tolerance or not self.defined:
            return self
        inexact = map_entries(lambda _, one: one if is_text(one) else one.astype(float)[()], self.value)
        return replace(self, value=inexact, tolerance=max(tolerance, self.tolerance))

    def compare(self, result):
        """Compare what `compute()` returned on one rank. This never raises."""
        with np.errstate(all='ignore'):
            return self._compare(without(value_of(result), self.left_out))

    def _compare(self, computed):
        if (mismatch := form_mismatch(computed, self.value)):
            return Comparison(False, None, mismatch)
        got, reasons, errors = (entries(computed), [], [])
        for path, expected in entries(self.value).items():
            scale, tolerance = (self.scale, max(self.tolerance, self.wider.get(path, 0.0)))
            for key in path:
                scale = scale[key] if isinstance(scale, Mapping) else scale
            if is_text(expected):
                found = _compare_texts(got[path], expected, tolerance)
            else:
                found = _compare_numbers(got[path], expected, scale, tolerance)
            errors.append(found.error)
            if not found.passed:
                reasons.append(': '.join([*map(str, path), found.reason]))
        error = None if None in errors else max(filter(None, errors), default=0.0)
        return Comparison(not reasons, error, '; '.join(reasons))


if __name__ == "__main__":
    run(play, 1, 'cpu', seconds=60)
