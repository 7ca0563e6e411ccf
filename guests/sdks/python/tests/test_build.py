import unittest

from build import declared_dependencies, readable

COMPLAINT = """\
Traceback (most recent call last):
  File "/venv/bin/componentize-py", line 8, in <module>
    sys.exit(script())
AssertionError: Traceback (most recent call last):
  File "/1/wasmfleet/_exports.py", line 30, in <module>
    importlib.import_module(_name)
  File "/python/importlib/__init__.py", line 88, in import_module
    return _bootstrap._gcd_import(name[level:], package, level)
  File "<frozen importlib._bootstrap>", line 1398, in _gcd_import
  File "/0/guest.py", line 3
    def (
        ^
SyntaxError: invalid syntax


Caused by:
    SyntaxError: invalid syntax (guest.py, line 3)
"""


class BuildTest(unittest.TestCase):
    def test_a_failure_shows_the_users_code_alone(self) -> None:
        expected = ['  File "guest.py", line 3', "    def (", "        ^", "SyntaxError: invalid syntax"]
        self.assertEqual(readable(COMPLAINT).splitlines()[1:], expected)

    def test_dependencies_come_from_the_project_table(self) -> None:
        self.assertEqual(declared_dependencies('[project]\ndependencies = ["a==1"]'), ["a==1"])
        self.assertEqual(declared_dependencies(""), [])
        for bad in ('[project]\ndependencies = "a"', "[project"):
            with self.assertRaisesRegex(SystemExit, "pyproject.toml"):
                declared_dependencies(bad)
