import pytest

from streamfuse.errors import StreamfuseError
from streamfuse.model.recipe import load_recipe

SYSTEM = '[[systems]]\nname = "a"\nclassifier = "svm"\nfeatures = ["mel.mfcc:moments"]\n'


def test_the_default_fuses_an_svm_an_hmm_a_ridge_and_heads_on_open():
    recipe = load_recipe("Default")
    assert {system.classifier for system in recipe.get_active_systems(False)} == {
        "svm",
        "hmm",
        "ridge",
        "heads",
    }
    assert recipe.head_system.options == {"base": "open"}
    assert recipe.fusion.rule == "choquet"


def test_a_recipe_overrides_the_keys_and_systems_of_the_one_that_it_extends(tmp_path):
    text = 'extends = "default"\ncopies = 1\n' + SYSTEM.replace('"a"', '"svm"') + SYSTEM
    (tmp_path / "own.toml").write_text(text)
    recipe, default = load_recipe(tmp_path / "own.toml"), load_recipe("default")
    assert (recipe.name, recipe.copies, recipe.fusion) == ("own", 1, default.fusion)
    assert [s.name for s in recipe.systems] == [*(s.name for s in default.systems), "a"]
    assert recipe.systems[1].features == ["mel.mfcc:moments"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SYSTEM.replace("svm", "svn"), "did you mean 'svm'"),
        (SYSTEM + "options = { cots = 1 }", "did you mean 'cost'"),
        (SYSTEM + "options = { cost = -1 }", "cost"),
        (SYSTEM + SYSTEM, "two systems"),
        ('extends = "spectrl"', "did you mean 'spectral'"),
        ('extends = "spectral"\nsystems = 3', "Expected `array`"),
        ("copies = 3", "systems"),
        ("copies = ", "line 1|end of document"),
    ],
)
def test_what_is_wrong_in_a_recipe_is_named(tmp_path, text, cause):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(StreamfuseError, match=cause):
        load_recipe(tmp_path / "own.toml")
