"""Who is called fastest, and over whom the lead is given."""

import re

import pytest

from metricbench.report import conclusions, headline
from metricbench.report.caveats import caveats
from metricbench.report.data import ReportData
from metricbench.report.exports.markdown import summary
from metricbench.report.tables import timings
from tests.records import verdict
from tests.report.runs import case, printed, simple, stored, timed

TWINS = ("python-float", "cpu-tensor", "torchmetrics")


def answer(run):
    return " ".join(headline.paragraphs(ReportData(run))["accuracy"])


def test_a_winner_is_named_with_its_lead_and_how_sure_that_is(tmp_path):
    costs = {"custom-cpu": (1e-5, 1e-5), "ignite": (3e-5, 3e-5), "torchmetrics": (2e-4, 2e-4)}
    found = re.fullmatch(
        r"custom-cpu is the fastest correct implementation\. It is (\S+)× as fast as ignite "
        r"\(95% interval (\S+) to (\S+)\)\. It is (\S+)× as fast as the baseline, torchmetrics\.",
        answer(simple(tmp_path, costs)),
    )
    lead, low, high, gain = map(float, found.groups())
    assert low < 3 < high
    assert (lead, gain) == pytest.approx((3, 20), rel=0.02)


def test_a_tie_is_called_a_tie(tmp_path):
    text = answer(simple(tmp_path, impls=TWINS))
    assert re.match(r"(python-float|cpu-tensor) and \S+ tie for first: there is no detectable", text)
    assert "fastest" not in text


def test_a_sure_lead_below_the_smallest_effect_is_a_tie(tmp_path):
    only = case(impls=TWINS)
    costs = {"python-float": (1e-5, 1e-5), "cpu-tensor": (1.01e-5, 1.01e-5)}
    assert "tie for first" in answer(stored(tmp_path, [only], timed(only, costs, noise=1e-5)))


@pytest.mark.parametrize("status", ["wrong", "hang", "crash", "error"])
def test_the_quickest_is_not_ranked_if_it_failed(tmp_path, status):
    run = simple(tmp_path, statuses={"custom-cpu": status})
    assert answer(run).startswith("ignite is the fastest correct implementation")
    assert "custom-cpu" not in answer(run)
    [fault] = conclusions.faults(ReportData(run))
    assert re.fullmatch(r"custom-cpu .* for accuracy on the workload metric-only, at 2 ranks\.", fault)


def test_a_winner_that_fails_a_harder_scenario_is_ranked_with_the_failure_beside_it(tmp_path):
    only = case()
    failure = verdict(impl="custom-cpu", scenario="empty-rank", status="hang")
    text = answer(stored(tmp_path, [only], timed(only), failure))
    assert text.startswith("custom-cpu is the fastest")
    assert text.endswith("But custom-cpu fails the scenario empty-rank.")


def test_a_failure_in_another_metric_is_not_held_against_the_winner(tmp_path):
    only = case()
    assert "But" not in answer(
        stored(tmp_path, [only], timed(only), verdict("custom-cpu", "hang", metric="mse"))
    )


def test_one_launch_gives_no_winner(tmp_path):
    run = simple(tmp_path, launches=1)
    assert (
        answer(run) == "custom-cpu had the lowest time, but one launch cannot tell a difference from noise."
    )
    assert "single launch" in caveats(ReportData(run))[0]


def test_one_implementation_is_not_called_fastest(tmp_path):
    assert answer(simple(tmp_path, impls=["ignite"])).startswith(
        "ignite is correct, and is the only one ranked"
    )


def test_nobody_is_ranked_where_all_failed(tmp_path):
    run = simple(tmp_path, statuses=dict.fromkeys(TWINS, "wrong"), impls=TWINS)
    assert answer(run) == "No implementation was both correct and timed, so none is ranked."


@pytest.mark.parametrize(("count", "where"), [(2, "in either case"), (3, "in any of the 3 cases")])
def test_nobody_is_ranked_in_any_case(tmp_path, count, where):
    cases = [case(impls=["ignite"], batch_size=2**power) for power in range(count)]
    run = stored(tmp_path, cases, *(timed(each, statuses={"ignite": "wrong"}) for each in cases))
    assert answer(run) == f"No implementation was both correct and timed {where}, so none is ranked."


@pytest.mark.parametrize("title", ["in all weathers", "both cases"])
def test_a_cases_title_is_not_reworded_where_nobody_is_ranked(tmp_path, title):
    good, bad = (case(impls=["ignite"], workload=name) for name in ("mine", title))
    run = stored(tmp_path, [good, bad], timed(good), timed(bad, statuses={"ignite": "wrong"}))
    assert f"both correct and timed in 1 of 2 cases ({title}), so none is ranked." in answer(run)


def test_ties_that_differ_from_case_to_case(tmp_path):
    few, many = case(), case(num_classes=1000)
    same = (1e-6, 1e-6)
    parts = (
        timed(few, {"custom-cpu": same, "ignite": same}),
        timed(many, {"custom-cpu": same, "torchmetrics": same}),
    )
    assert answer(stored(tmp_path, [few, many], *parts)) == (
        "First place is a tie in both cases, with no detectable difference between custom-cpu and at least "
        "one of ignite and torchmetrics."
    )


def test_cases_with_different_winners_are_told_apart(tmp_path):
    few, many = case(), case(num_classes=1000)
    run = stored(tmp_path, [few, many], timed(few), timed(many, {"custom-cpu": (1e-2, 1e-2)}))
    first, second = headline.paragraphs(ReportData(run))["accuracy"]
    assert first.startswith("custom-cpu is the fastest correct implementation in 1 of 2 cases (64×10)")
    assert second.startswith("ignite is the fastest correct implementation in 1 of 2 cases (64×1000)")


KERNEL = {"custom-cpu": (1e-5, 1e-5), "module": (1e-5, 1e-5)}
VARIANTS = {"module": "custom-cpu"}


def test_every_output_gives_the_lead_over_other_code_that_the_table_gives(tmp_path):
    run = simple(tmp_path, KERNEL, impls=(*KERNEL, "torchmetrics"), variants=VARIANTS)
    data = ReportData(run)
    (row,) = timings.winners(data).rows
    winner, lead, rival = row[1].text, row[3].text, row[4].text
    assert (rival, len(row)) == ("torchmetrics", 5)
    assert [one[4].text for one in timings.times(data.rankings[0]).rows if one[0].text == winner] == [lead]
    text = printed(run, 120)
    assert re.search(rf"{winner} .* {re.escape(lead)} +torchmetrics$", text, re.MULTILINE)
    assert "(module uses custom-cpu's code)" in " ".join(text.split())
    assert not re.search(r"\bties?\b", text + summary(data))
    value, low, high = re.findall(r"[\d.]+", lead)
    assert re.fullmatch(
        r"The fastest correct implementation is (module or custom-cpu|custom-cpu or module), "
        rf"which run the same code\. The winner is {value}× as fast as torchmetrics "
        rf"\(95% interval {low} to {high}\)\.",
        answer(run),
    )


def test_a_tie_with_other_code_is_not_hidden_by_a_variant(tmp_path):
    costs = KERNEL | {"mine": (1.01e-5, 1.01e-5)}
    run = simple(tmp_path, costs, impls=(*costs, "torchmetrics"), variants=VARIANTS)
    assert "tie for first" in answer(run)
    assert "mine" in answer(run)
    for text in printed(run, 120), printed(run, 120, verbose=True), summary(ReportData(run)):
        assert headline.undecided(ReportData(run))[0] in " ".join(text.replace("\\", "").split())


def test_an_undecided_case_says_what_would_decide_it(tmp_path):
    cases = [case(impls=TWINS, world_size=size) for size in (1, 2)]
    costs = {"python-float": (1e-5, 1e-5), "cpu-tensor": (1.1e-5, 1.1e-5)}
    run = stored(tmp_path, cases, *(timed(one, costs, noise=0.2) for one in cases))
    data = ReportData(run)
    sentences = headline.undecided(data)
    for sentence, ranking in zip(sentences, data.rankings, strict=True):
        found = re.fullmatch(
            r"Undecided \(accuracy, .+\): after (\d+) launches, \S+ could be (\S+) to (\S+) times as fast "
            r"as \S+\. Setting timing\.launches = (\d+) would probably decide it\.",
            sentence,
        )
        launches, low, high, needed = map(float, found.groups())
        assert low < 1 < high
        assert ranking.case.launches == launches < needed
    assert f"{sentences[0]} The report lists 1 more undecided case." in " ".join(printed(run, 120).split())
    assert sentences[1] in " ".join(printed(run, 120, verbose=True).split())


def test_variants_alone_are_compared_with_each_other(tmp_path):
    run = simple(tmp_path, KERNEL | {"module": (2e-5, 2e-5)}, impls=KERNEL, variants=VARIANTS)
    assert re.match(
        r"custom-cpu is the fastest correct implementation\. It is \S+ as fast as module ", answer(run)
    )
    assert "other code" not in printed(run, 120)


def test_the_narrowest_lead_of_several_cases_names_its_rival(tmp_path):
    impls = (*KERNEL, "ignite", "torchmetrics")
    few, many = (case(impls=impls, variants=VARIANTS, num_classes=count) for count in (10, 1000))
    costs = KERNEL | {"module": (1.5e-5, 1.5e-5)}
    parts = timed(few, costs | {"ignite": (4e-5, 4e-5)}), timed(many, costs | {"torchmetrics": (2e-5, 2e-5)})
    found = re.match(
        r"custom-cpu is the fastest correct implementation in both cases\. It is (\S+)× to (\S+)× "
        r"as fast as the fastest that runs other code\. Its narrowest lead is \1× \(95% .*?\), "
        r"over torchmetrics\.",
        answer(stored(tmp_path, [few, many], *parts)),
    )
    assert list(map(float, found.groups())) == pytest.approx([2, 4], rel=0.03)
