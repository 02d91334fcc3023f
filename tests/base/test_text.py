from tfnb.base.text import claim_name, did_you_mean, free_name


def test_a_suggestion_is_a_sentence_or_nothing():
    names = ["weight", "weights", "bias"]
    assert did_you_mean("weigth", names) == " Did you mean 'weight' or 'weights'?"
    assert did_you_mean("weigth", names, most=1) == " Did you mean 'weight'?"
    assert did_you_mean("loss", names) == ""


def test_a_free_name_is_numbered_and_a_claimed_one_grows():
    assert free_name("a", {"a"}, {"a_1"}) == "a_2"
    taken = {"a"}
    assert [claim_name("a", taken, "_") for _ in range(2)] == ["a_", "a__"]
