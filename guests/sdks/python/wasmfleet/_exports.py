"""What the host calls. Importing this, at build time, loads guest.py; every call starts from a snapshot of that."""

import importlib
import json
import logging
from datetime import timedelta

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import reconciler, reviewer

from . import _generators, _host, _log, _module
from ._controller import Deleted, Next, Request
from ._errors import Error
from ._imports import Host, text
from ._policy import Allow, Change, Deny, Review
from ._values import dump, millis

# The standard library imports these on first use, when there are no files left to import them from.
_LAZY = """
    _pylong _strptime ast copy difflib heapq linecache pkgutil string textwrap tokenize warnings
    encodings.ascii encodings.cp1252 encodings.hex_codec encodings.idna encodings.latin_1 encodings.punycode
    encodings.raw_unicode_escape encodings.unicode_escape encodings.utf_8_sig
    encodings.utf_16 encodings.utf_16_be encodings.utf_16_le encodings.utf_32 encodings.utf_32_be encodings.utf_32_le
"""

# The host has the level that decides what is shown.
logging.basicConfig(level=logging.DEBUG, handlers=[_log.Handler()])
_generators.record()
for _name in [*_LAZY.split(), "guest"]:
    importlib.import_module(_name)
if _module.exported is None:
    raise RuntimeError("guest.py must mark the function that returns its Module with @wasmfleet.export")
_build = _module.exported


def _begin(config: str) -> _module.Module:
    _host.current = Host()
    _generators.renew()
    return _build(config)


def _reconcile(request: reconciler.Request) -> reconciler.Success:
    controller = {each.name: each for each in _begin(request.config).controllers}[request.controller]
    memo = json.loads(request.memo or "null")
    then = None
    if request.object is not None:
        then = controller.reconcile(Request(json.loads(request.object), memo=memo))
    elif controller.on_deleted:
        then = controller.on_deleted(Deleted(name=request.name, namespace=request.namespace, memo=memo))
    if then is None:
        then = Next()
    if not isinstance(then, Next):
        raise TypeError(f"the controller {controller.name} returned {then!r:.60}, not None or a Next")
    after = None if then.after is None else millis(then.after)
    return reconciler.Success(after, None if then.memo is None else dump(then.memo), None)


def _review(request: reviewer.Request) -> reviewer.Verdict:
    policy = {each.name: each for each in _begin(request.config).policies}[request.policy]
    match policy.review(Review(json.loads(request.object), context=json.loads(request.context), point=request.point)):
        case Allow():
            return reviewer.Verdict_Allow()
        case Deny(reason):
            return reviewer.Verdict_Deny(text(reason))
        case Change(changed):
            return reviewer.Verdict_Change(dump(changed))
        case other:
            raise TypeError(f"the policy {policy.name} returned {other!r:.60}, not Allow(), Deny(...) or Change(...)")


class Module(exports.Module):
    def describe(self, config: str) -> str:
        try:
            return dump(_module.describe(_begin(config)))
        except BaseException as error:
            raise Err(text(_log.report(error))) from None


class Reconciler(exports.Reconciler):
    def reconcile(self, request: reconciler.Request) -> reconciler.Success:
        try:
            return _reconcile(request)
        except BaseException as error:
            terminal, within = (error.terminal, error.retry_within) if isinstance(error, Error) else (False, None)
            within_ms = millis(within) if isinstance(within, timedelta) else None
            raise Err(reconciler.Failure(text(_log.report(error)), bool(terminal), within_ms, None)) from None


class Reviewer(exports.Reviewer):
    def review(self, request: reviewer.Request) -> reviewer.Verdict:
        try:
            return _review(request)
        except BaseException as error:
            raise Err(text(_log.report(error))) from None
