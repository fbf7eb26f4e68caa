"""Keys and clicks on the review page, sent without waiting for a slow server."""

import random
import re

import pytest

from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.reviewing import edits_in, press, reviewing, settle, slow_page
from robodata_pipeline_tests.support.takes import take

pytestmark = pytest.mark.needs("Chromium and a server")

EPISODES, STEPS = 9, 12
TASKS = ["lift the cube", "open the jar", "wipe the desk"]
UNEDITED = {"drop": False, "keep": None, "instruction": None}


@pytest.fixture
def server(workspace):
    """Its table lists the episodes by number, since none is flagged."""
    write_v2(workspace.source, [take(number, STEPS) for number in range(EPISODES)], [], tasks=TASKS)
    workspace.configure(edits="edits.yaml")
    with reviewing(workspace.folder) as running:
        assert running.numbers() == list(range(EPISODES))
        running.file = workspace.folder / "edits.yaml"
        yield running


def hold(page, key, repeats):
    for _ in range(1 + repeats):
        page.keyboard.down(key)
    page.keyboard.up(key)


def test_every_key_acts_in_order_on_the_episode_that_it_was_meant_for(server):
    with slow_page(server) as (page, expect):
        press(page, "j d " * 5 + "j e")
        page.keyboard.type("drop it, or join the kids", delay=40)  # the episode comes meanwhile
        press(page, "Enter j Control+d Alt+d Meta+d")
        hold(page, "e", 3)
        press(page, "End Backspace Backspace Backspace Backspace")
        page.keyboard.type("jug")
        press(page, "Tab 3 Tab 9 Enter j")
        hold(page, "d", 3)
        press(page, "e x")
        hold(page, "Escape", 3)
        press(page, "ArrowRight ArrowRight i")
        settle(page)
        assert edits_in(server.file) == {number: {"drop": True} for number in range(5)} | {
            5: {"instruction": "drop it, or join the kids"},
            6: {"instruction": "lift the jug", "keep": [3, 9]},
            7: {"drop": True, "keep": [2, None]},
        }
        expect(page.get_by_role("alert")).to_be_hidden()


def test_input_methods_and_other_scripts(server):
    with slow_page(server) as (page, expect):
        send = page.context.new_cdp_session(page).send

        def key(key, code, **more):
            for kind in ("rawKeyDown", "keyUp"):
                send("Input.dispatchKeyEvent", {"type": kind, "key": key, "code": code, **more})

        def compose(text):
            end = len(text)
            send(
                "Input.imeSetComposition",
                {"text": text, "selectionStart": end, "selectionEnd": end},
            )

        press(page, "j e")
        compose("はこ")
        expect(page.locator("#title")).to_have_text("Episode 0")  # in the middle of the word
        compose("箱")
        key("Enter", "Enter", windowsVirtualKeyCode=229)  # it only chooses that spelling
        page.keyboard.insert_text("箱")
        expect(page.get_by_label("Instruction")).to_be_focused()
        compose("を")
        page.keyboard.insert_text("を")
        press(page, "Enter j e")
        page.keyboard.type("возьми 👍🏽")
        press(page, "Backspace")
        page.keyboard.insert_text("куб")
        press(page, "Tab")
        page.keyboard.insert_text("\N{FULLWIDTH DIGIT FOUR}")
        press(page, "Enter")
        key("\N{CYRILLIC SMALL LETTER O}", "KeyJ")
        key("\N{CYRILLIC SMALL LETTER VE}", "KeyD")
        settle(page)
        assert edits_in(server.file) == {
            0: {"instruction": "箱を"},
            1: {"instruction": "возьми куб", "keep": [4, None]},
            2: {"drop": True},
        }


def test_keys_that_wait_edit_a_text_as_the_browser_does(server):
    draw = random.Random(1)
    keys = ["Backspace", "Delete", "ArrowLeft", "ArrowRight"]
    keys += [f"{modifier}+{key}" for modifier in ("Shift", "Control") for key in keys[2:]] * 2
    keys += ["Home", "End", "Shift+Home", "Control+Backspace", "Control+a", "x", "y", "Space"]
    with slow_page(server) as (page, expect):
        page.evaluate(
            """() => {
              const field = Object.assign(document.createElement("input"), { id: "plain" });
              document.body.append(field);
            }"""
        )
        for number in range(EPISODES):
            typed = " ".join(
                f"{key} {draw.choice(['', '', 'q'])}" for key in draw.choices(keys, k=6)
            )
            page.locator("#plain").fill(TASKS[number % 3])
            press(page, f"Control+a {typed}")
            page.locator("#plain").blur()
            press(page, f"j e {typed}")
            expect(page.get_by_label("Instruction")).to_be_focused()
            wanted = page.locator("#plain").input_value()
            assert page.get_by_label("Instruction").input_value() == wanted, typed
            press(page, "Escape")


def test_clicks_wait_their_turn_too(server):
    with slow_page(server) as (page, expect):
        press(page, "j")
        expect(page.locator("#title")).to_have_text("Episode 0")

        def click(selector, share=0.5, seconds=0):
            box = page.locator(selector).bounding_box()
            x, y = box["x"] + share * box["width"], box["y"] + box["height"] / 2
            page.mouse.click(x, y, delay=1000 * seconds)

        click("tbody tr:nth-child(4)")
        click("#drop")
        click("#undo")
        click("#redo")
        press(page, "j")
        click("#timeline", 7.5 / STEPS)
        click("#keep-to")
        press(page, "j")
        click("#instruction", 0.9)
        page.keyboard.type(" dry")
        # Answers redraw the filters while this button is down.
        click("#shows button:nth-child(3)", seconds=1.5)
        press(page, "k k d")
        settle(page)
        assert edits_in(server.file) == {
            4: {"keep": [0, 8]},
            5: {"instruction": "wipe the desk dry"},
        }
        expect(page.locator("tbody a")).to_have_text(["3", "4", "5"])

        page.set_viewport_size({"width": 900, "height": 900})  # too narrow to show the table
        press(page, "/ d r y Enter j d")
        settle(page)
        assert edits_in(server.file)[5] == {"instruction": "wipe the desk dry", "drop": True}


class Model:
    """What the keys mean, by the page's own list of them, if no answer takes any time."""

    def __init__(self):
        self.edits = [dict(UNEDITED) for _ in range(EPISODES)]
        self.changes, self.done, self.undone = [], [], []
        self.rows, self.current, self.is_open, self.step = list(range(EPISODES)), None, False, 0

    def instruction(self, number):
        return self.edits[number]["instruction"] or TASKS[number % 3]

    def open(self, number):
        if number != self.current or not self.is_open:
            self.current, self.is_open, self.step = number, True, 0

    def apply(self, number, name, value, history):
        history.append((number, name, self.edits[number][name]))
        self.edits[number][name] = value
        self.changes.append((number, {name: value}))

    def edit(self, name, value):
        if value != self.edits[self.current][name]:
            self.apply(self.current, name, value, self.done)
            self.undone.clear()

    def keep(self, start, stop):
        stop = None if stop == STEPS else stop
        self.edit("keep", [start, stop] if start or stop else None)

    def press(self, key):
        if key in ("j", "k"):
            at = 0
            if self.current in self.rows:
                at = self.rows.index(self.current) + (1 if key == "j" else -1)
            if 0 <= at < len(self.rows):
                self.open(self.rows[at])
        elif key in ("z", "Shift+Z"):
            source, target = (self.done, self.undone) if key == "z" else (self.undone, self.done)
            if source:
                self.apply(*(change := source.pop()), target)
                if self.is_open:
                    self.open(change[0])
                self.current = change[0]
        elif key == "Escape":
            self.is_open = False
        elif self.is_open or (key == "d" and self.current in self.rows):
            self.press_on_episode(key)

    def press_on_episode(self, key):
        start, stop = self.edits[self.current]["keep"] or (0, None)
        moves = {"ArrowRight": 1, "ArrowLeft": -1, "Shift+ArrowRight": 10, "Home": -99, "End": 99}
        self.step = min(max(self.step + moves.get(key, 0), 0), STEPS - 1)
        if key == "d":
            self.edit("drop", not self.edits[self.current]["drop"])
        elif key == "i":
            self.keep(self.step, stop if stop and stop > self.step else None)
        elif key == "o":
            self.keep(start if start <= self.step else 0, self.step + 1)

    def reword(self, place, text, ending):
        self.open(self.current)
        old = self.instruction(self.current)
        new = {"": text, "Home": text + old, "End": old + text, "End Backspace": old[:-1] + text}
        text = new[place].strip()
        if ending == "Enter":
            self.edit("instruction", None if text == TASKS[self.current % 3] else text)

    def search(self, word, ending):
        word = word if ending == "Enter" else ""
        self.rows = [number for number in range(EPISODES) if word in self.instruction(number)]


SHORTCUTS = "j j j k k d d i o z z Shift+Z Escape Control+d Alt+j Home End".split()  # noqa: SIM905
SHORTCUTS += ["ArrowRight", "ArrowRight", "ArrowLeft", "Shift+ArrowRight"]


@pytest.mark.parametrize(
    ("seed", "milliseconds", "shuffled", "moves"),
    [(1, 400, False, 50), (2, 120, True, 150), (3, 20, True, 200)],
)
def test_random_keys_do_what_a_simple_model_does(server, seed, milliseconds, shuffled, moves):
    draw, model, sent = random.Random(seed), Model(), []
    with slow_page(server, milliseconds, shuffled) as (page, expect):
        page.on("request", lambda asked: "/api/edits" in asked.url and sent.append(asked))
        press(page, "j")
        model.press("j")
        for _ in range(moves):
            kind, ending = draw.random(), draw.choice(["Enter", "Enter", "Escape"])
            if kind < 0.12:
                place = draw.choice(["", "Home", "End", "End Backspace"])
                text = "".join(draw.choices("djkzioef/?+ é箱", k=5)) + "d"
                press(page, f"e {place}")
                page.keyboard.type(text)
                press(page, ending)
                model.reword(place, text, ending)
            elif kind < 0.17:
                word = draw.choice(["jar", "desk", "lift", "the"])
                press(page, f"/ {' '.join(word)} {ending}")
                model.search(word, ending)
            elif kind < 0.22:
                hold(page, key := draw.choice("jkd"), 2)
                for _ in range(1 if key == "d" else 3):
                    model.press(key)
            else:
                press(page, key := draw.choice(SHORTCUTS))
                model.press(key)
            if draw.random() < 0.2:
                page.wait_for_timeout(draw.uniform(0, 2 * milliseconds))
        settle(page)

        posted = [change for asked in sent for change in asked.post_data_json["changes"]]
        changes = [(change["episode"], change["after"]) for change in posted]
        assert changes == model.changes and len(changes) > moves / 8
        in_file = edits_in(server.file)
        assert [UNEDITED | in_file.get(number, {}) for number in range(EPISODES)] == model.edits
        expect(page.locator("tbody a")).to_have_text(list(map(str, model.rows)))
        expect(page).to_have_url(re.compile(f"#{model.current}$" if model.is_open else "^[^#]*$"))
        expect(page.get_by_role("alert")).to_be_hidden()
