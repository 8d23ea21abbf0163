import pytest

from tests.checks.manual import check
from tests.manual import Command

OUTPUT = """\
Times ────────────────────
mine    12.5 ms ± 1.1 ms  faster [1.2, >1000]
theirs  1.30 s            slower
Passed at 49016da. The report is in results/20270115-093000-default/report.
"""


@pytest.mark.parametrize(
    "shown",
    [
        OUTPUT,
        "Times ───\nmine 980 µs ± 20 µs faster\n  [1.1, 3.4]\n...",
        "...\nPassed at 254da2f. The report is in\nresults/20280101-000000-2-default/report.",
        "Times\n...\ntheirs 3 s ...\nPassed at ...",
        "...\nPassed at 254da2f.\n...",
    ],
)
def test_numbers_wrapping_and_what_is_left_out_make_no_difference(shown):
    assert Command("a", shown.splitlines()).difference_from(OUTPUT) is None


@pytest.mark.parametrize(
    ("shown", "named"),
    [
        ("...\nmine 1 s ± 1 s slower\n...", "mine 1 s ± 1 s slower"),
        ("...\ntheirs 1 s\n...\nmine 1 s\n...", "mine 1 s"),
        ("Times\ntheirs 1 s\n...", "theirs 1 s"),
        ("mine 1 s\n...", "mine 1 s"),
        ("...\nmin[e] 1 s\n...", "min[e] 1 s"),
        ("...\ntheirs 1 s slower", "end the block with `...`"),
    ],
)
def test_other_words_another_order_and_unmarked_gaps_do(shown, named):
    assert Command("a", shown.splitlines()).difference_from(OUTPUT).endswith(named)


PAGE = """
```text
# a/note.txt
hello
```

<!-- varies: won$ -->
```console
$ cd a
$ tail -n 1 \\
    note.txt; echo you won; false
hello
we won
$ echo $?
1
```

<!-- not run: it needs a GPU -->
```console
$ false
```
"""


@pytest.mark.parametrize(
    ("old", "new", "passes"),
    [
        ("", "", True),
        ("hello\nwe", "goodbye\nwe", False),
        ("$?\n1", "$?\n0", False),
        ("<!-- varies: won$ -->", "", False),
        ("<!-- not run: it needs a GPU -->", "", False),
    ],
)
def test_a_page_is_played_in_one_shell(tmp_path, old, new, passes):
    page, transcript = tmp_path / "page.md", tmp_path / "page.txt"
    page.write_text(PAGE.replace(old, new))
    assert check(page, transcript) is passes
    assert "hello\nyou won\n" in transcript.read_text()
    assert check(page, transcript, again=True) is passes


def test_kept_output_of_other_commands_is_no_pass(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    assert not check(tmp_path / "page.md", tmp_path / "none.txt", again=True)
