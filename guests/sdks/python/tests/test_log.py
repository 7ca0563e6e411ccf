import logging
import unittest
from unittest.mock import Mock, patch

from wasmfleet import _log


def raised_by(source: str) -> BaseException:
    try:
        exec(compile(source, "/0/guest.py", "exec"), {})
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


class LogTest(unittest.TestCase):
    def setUp(self) -> None:
        self.host = self.enterContext(patch("wasmfleet._host.current", Mock()))

    def test_a_crash_in_a_library_names_the_users_line(self) -> None:
        message = _log.report(raised_by("import json\njson.loads('')"))
        self.assertRegex(message, r"^guest\.py:2: JSONDecodeError: Expecting value")
        self.assertEqual(self.host.log.call_args.args[:2], (logging.ERROR, message))

    def test_an_error_fails_with_its_own_words(self) -> None:
        self.assertEqual(_log.report(raised_by("import wasmfleet\nraise wasmfleet.Error('as asked')")), "as asked")
        self.assertEqual(self.host.log.call_args.args[:2], (logging.DEBUG, "guest.py:2: Error: as asked"))

    def test_a_record_keeps_its_level_and_extra_fields(self) -> None:
        logger = logging.Logger("mine")
        logger.addHandler(_log.Handler())
        logger.warning("%d left", 2, extra={"pod": 7})
        self.host.log.assert_called_once_with(logging.WARNING, "2 left", [("logger", "mine"), ("pod", "7")])
