"""The manual's examples run, its commands exist, and its links resolve."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import soundfile
import typer
from markdown_it import MarkdownIt

from streamfuse import load_config, replay
from streamfuse.cli import COMMANDS, build_app
from streamfuse.conventions import RATE_HZ
from streamfuse.defaults import DEFAULT_ENDPOINT
from streamfuse.messaging.history import History
from streamfuse.messaging.publisher import Publisher
from streamfuse.training.augmentation.demo_room import synthesise_demo_room
from streamfuse.training.augmentation.synthesis import SYNTHESISERS
from tools.support.array_signals import add_sensor_noise, play_from
from tools.support.sample_messages import build_event

ROOT = Path(__file__).resolve().parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
README = ROOT / "README.md"
ZONES_GUIDE = ROOT / "docs/zones.md"  # it has a test of its own, with real audio
PAGES = [README, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *MANUAL]
CLIPS_PER_LABEL = 3  # the minimum for cross-validation, which trains once for each
# `streamfuse` where a command can begin, and the rest of the line.
CALL = re.compile(r"(?:^|[|;&(]|\buv run(?: -\S+(?: \w+)?)*)\s*(?:\w+=\S+ )*streamfuse (.*)")


@cache
def parse_tokens(page):
    """The page's blocks, each followed by what is inline in it."""
    blocks = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def find_fences(page, *languages):
    return [
        token
        for token in parse_tokens(page)
        if token.type == "fence" and token.info.strip() in languages
    ]


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


def synthesise_cough(rng):
    """Two bursts of breath after enough quiet to learn the noise floor."""
    samples = rng.normal(0, 0.001, 4 * RATE_HZ)
    decay = np.exp(-np.arange(RATE_HZ // 3) / (0.06 * RATE_HZ))
    for onset_s in 2.5, 2.85:
        breath = np.convolve(rng.normal(0, 0.05, len(decay)), np.hanning(9), "same")
        samples[int(onset_s * RATE_HZ) :][: len(decay)] += breath * decay
    return samples


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The files that the manual's examples may use."""
    directory, rng = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    room, reference_events = synthesise_demo_room()
    soundfile.write(directory / "room.flac", room.T, RATE_HZ)
    shutil.copy(directory / "room.flac", directory / "night.flac")
    (directory / "room.txt").write_text(
        "".join(f"{on}\t{off}\t{name}\n" for on, off, name in reference_events)
    )
    for suffix in (".flac", ".txt"):
        shutil.copy(directory / f"room{suffix}", directory / f"check{suffix}")
    hum = np.random.default_rng(1).normal(0, 0.001, 8 * RATE_HZ)
    soundfile.write(directory / "background.flac", hum, RATE_HZ)
    soundfile.write(directory / "cough.wav", synthesise_cough(rng), RATE_HZ)
    for label, synthesisers in SYNTHESISERS.items():
        (directory / "sounds" / label).mkdir(parents=True)
        for number in range(CLIPS_PER_LABEL):
            clip = synthesisers[number % len(synthesisers)](rng)[: 3 * RATE_HZ // 2]
            soundfile.write(directory / "sounds" / label / f"{number + 1}.wav", clip, RATE_HZ)
    return directory


@pytest.fixture
def endpoint(tmp_path):
    """Stands in for the default endpoint, where a real monitor may be running."""
    with Publisher("tcp://127.0.0.1:0", history=History(tmp_path / "past.sqlite3")) as publisher:
        publisher.publish(build_event("cough"), build_event("alarm"))
        yield publisher.endpoint


@parametrize_pages(
    [page for page in PAGES if find_fences(page, "sh", "python") and page != ZONES_GUIDE]
)
def test_examples_run(page, examples, endpoint, tmp_path, monkeypatch):
    """Each `sh` block has a shell of its own; a page's `python` blocks share their names."""
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "scratch"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    names = {"__name__": "__main__"}
    for block in find_fences(page, "sh", "python"):
        code, line = block.content.replace(DEFAULT_ENDPOINT, endpoint), block.map[0] + 1
        if block.info.strip() == "python":
            exec(compile("\n" * line + code, page, "exec"), names)  # tracebacks show the page
        else:
            code = code.replace("uv run --no-dev ", "")  # this environment is already there
            shell = ["bash", "-euxo", "pipefail", "-c", code]
            result = subprocess.run(shell, input="", capture_output=True, text=True)
            assert result.returncode == 0, f"{page.name}:{line}\n{result.stderr[-2000:]}"


def test_the_zones_guide_alerts_only_for_the_bark_in_the_room(shared, tmp_path, monkeypatch):
    def load_clips(name, label, count):
        rows = csv.DictReader((shared / "data" / name / "clips.csv").read_text().splitlines())
        paths = [shared / "data" / name / row["path"] for row in rows if row["label"] == label]
        clips = [soundfile.read(path)[0] for path in paths[:count]]
        return np.concatenate([0.03 * clip / clip.std() for clip in clips])

    talk = play_from(load_clips("speech", "speech", 7), 40)
    programme, bark = talk[:, 20 * RATE_HZ :], load_clips("field", "dog_bark", 1)[: 4 * RATE_HZ]
    bark = 2 * np.pad(bark, (8 * RATE_HZ, programme.shape[1] - 8 * RATE_HZ - len(bark)))
    for name, samples in {
        "television": talk[:, : 20 * RATE_HZ],
        "bark-on-television": programme + play_from(bark, 40),
        "bark-in-the-room": programme + play_from(bark, 200),
    }.items():
        soundfile.write(tmp_path / f"{name}.flac", add_sensor_noise(samples / 2).T, RATE_HZ)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    _, on_television, in_the_room = (
        subprocess.run(["bash", "-ec", block.content], capture_output=True, text=True, check=True)
        for block in find_fences(ZONES_GUIDE, "sh")
    )
    assert re.search("dog_bark .* from television", on_television.stdout), on_television.stdout
    assert "0 alerts would have fired" in on_television.stderr
    assert "1 alert would have fired" in in_the_room.stderr, in_the_room.stdout


def test_the_readme_shows_the_labels_of_the_demo_and_the_starter(starter):
    (output_block,) = find_fences(README, "text")
    documented_labels = [row.split()[3] for row in output_block.content.splitlines()[1:]]
    assert documented_labels == [
        event.label for event in replay(synthesise_demo_room()[0], RATE_HZ)
    ]
    assert [
        label for label in starter.labels if f"`{label}`" not in README.read_text("utf-8")
    ] == []


@parametrize_pages(
    [page for page in PAGES if find_fences(page, "toml") and page.name != "methods.md"]
)
def test_configs_load(page, tmp_path):
    """The TOML in methods.md is part of a recipe."""
    for block in find_fences(page, "toml"):
        (tmp_path / "shown.toml").write_text(block.content, "utf-8")
        assert load_config(tmp_path / "shown.toml") != load_config(None)


def iterate_shell_lines(page):
    for block in find_fences(page, "sh", "console"):
        lines = block.content.replace("\\\n", " ").splitlines()
        typed = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        yield from typed or lines
    yield from (token.content for token in parse_tokens(page) if token.type == "code_inline")


@cache
def get_parser(name=None):
    """That of a subcommand, or of `streamfuse` itself."""
    group = typer.main.get_command(build_app([name] if name else []))
    return group.commands[name] if name else group


def find_unknown_words(line):
    """The subcommands and options in a line of shell that `streamfuse` does not have."""
    while match := CALL.search(line):
        line, command = match[1], get_parser()
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for word in words:
            if word[:1] in "|;&<>)":
                break
            if option := re.match(r"--?[a-z][\w-]*", word):
                known = {
                    name
                    for parameter in command.params
                    for name in parameter.opts + parameter.secondary_opts
                }
                if option[0] not in {"-h", "--help", *known}:
                    yield option[0]
            elif command is get_parser():
                if word not in COMMANDS:
                    if not word.isupper():  # a placeholder
                        yield word
                    break
                command = get_parser(word)


@parametrize_pages(PAGES)
def test_commands_and_options_exist(page):
    assert not {
        line: words for line in iterate_shell_lines(page) if (words := [*find_unknown_words(line)])
    }


@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ("uv run --extra web streamfuse listen", ["listen"]),
        ("cat a | streamfuse replay - --sped=2 | jq -r . # --fast", ["--sped"]),
        ("streamfuse demo --web && A=1 streamfuse mqtt --no-discovery --web", ["--web"]),
        ("journalctl -u streamfuse --follow", []),
    ],
)
def test_a_wrong_command_would_be_noticed(line, unknown):
    assert list(find_unknown_words(line)) == unknown


def list_anchors(page):
    page_tokens = parse_tokens(page)
    titles = [
        page_tokens[n + 1].content
        for n, token in enumerate(page_tokens)
        if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@parametrize_pages(PAGES)
def test_links_resolve(page):
    broken = []
    for link in filter(
        None, (token.attrGet("href") or token.attrGet("src") for token in parse_tokens(page))
    ):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        anchor = unquote(parts.fragment) if target.suffix == ".md" else ""
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(link)
    assert not broken
