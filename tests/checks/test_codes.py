"""Each code: an experiment with the fault planted, and its clean twin."""

import json
import re
import shutil
from pathlib import Path

import pytest

import promptmix
from promptmix.checks.findings import CODES, KINDS
from promptmix.prompts.shapes.messages import MALFORMED

ROWS = [{"text": f"pet {number}", "label": number % 2} for number in range(12)]
OTHERS = [{"text": f"beast {number}", "label": number % 2} for number in range(12)]
ASK = "{{ text }}? ||| {{ answer_choices[label] }}"
REPEATED = f"\n  id: {{name: kind, answer_choices: cat ||| dog, jinja: '{ASK}'}}"
TWO = "templates:" + "".join(
    f"\n- {{name: {name}, answer_choices: cat ||| dog, jinja: '{name} {ASK}'}}" for name in "ab"
)
BOTH = "dataset,groups,source\npets,train;eval,pets\n"
SIZED = "dataset,groups,source,train_size\npets,train,pets,{}\n"
TRAIN = '[mixtures.mix]\ngroups = ["train"]\n'


@pytest.fixture
def check(write_experiment):
    def run(jinja=ASK, choices="cat ||| dog", rows=ROWS, sheet=None, toml="", text="", **options):
        template = {"name": "kind", "jinja": jinja}
        template |= {"answer_choices": choices} if choices else {}
        templates = {"pets": text or [template]} if jinja else {}
        path = write_experiment(sheet, toml, templates, {"pets": rows})
        # Many of these rows are alike, which tests/checks/overlap/ is about.
        return promptmix.check(experiment=path, workers=1, search="copies", **options).findings

    return run


def brief(findings):
    return [(finding.code, finding.severity, finding.count) for finding in findings]


def row_3(rows=ROWS, **fields):
    return {"rows": [row | fields if number == 3 else row for number, row in enumerate(rows)]}


def classes(*names):
    return {"toml": f"[datasets.pets]\nclasses = {{ label = {list(names)} }}"}


def asking(question, choices, *names):
    jinja = f"{{{{ text }}}} {question} ||| {{{{ answer_choices[label] }}}}"
    return {"jinja": jinja, "choices": choices, **classes(*names)}


def boolean(column, question, choices):
    jinja = f"{{{{ text }}}} {question} ||| {{{{ answer_choices[{column}] }}}}"
    rows = [{"text": row["text"], column: bool(row["label"])} for row in ROWS]
    return {"jinja": jinja, "choices": choices, "rows": rows}


def nli(question, choices, names=("entailment", "contradiction", "neutral")):
    rows = [row | {"label": number % len(names)} for number, row in enumerate(ROWS)]
    return asking(question, choices, *names) | {"rows": rows}


def text_labels(question, choices, *names):
    jinja = f"{{{{ text }}}} {question} ||| {{{{ answer_choices[{list(names)}.index(label)] }}}}"
    rows = [row | {"label": names[number % len(names)]} for number, row in enumerate(ROWS)]
    return {"jinja": jinja, "choices": choices, "rows": rows}


def guessing(options, shown, choices="Yes ||| No"):
    jinja = (
        f"{{% set guess = {options} | choice %}}{{{{ text }}}} Is it {{{{ {shown} }}}}? ||| "
        "{% if guess == label %}Yes{% else %}No{% endif %}"
    )
    return {"jinja": jinja, "choices": choices, "rows": [r | {"votes": [0, 1]} for r in ROWS]}


NLI, YES_MAYBE_NO = ("entailment", "neutral", "contradiction"), "Yes ||| Maybe ||| No"
PETS = classes("cat", "dog")
ALIASES = {
    "jinja": "{{ text }}? ||| {{ names | choice }}",
    "choices": None,
    "rows": [row | {"names": ["rex", "max"]} for row in ROWS],
}
REFERENCES = {"toml": "[datasets.pets]\nreferences = \"{{ names | join('|||') }}\""}
SAY = {"jinja": "Say {{ label }} ||| {{ text }}", "choices": None}
OWN_CHOICES = {
    "choices": "{{ options | join('|||') }}",
    "rows": [row | {"options": ["cat", "dog"]} for row in ROWS],
}
NESTED = {"rows": [row | {"pet": {"name": "rex"}} for row in ROWS]}
PRINTING = {"toml": 'missing = "print"'}
END_CUT = 'cut = "end"'
LONG = row_3(text="cat " * 30 + "dog")

# The finding, words of its message or example, the fault, and the twin.
CASES = [
    (
        ("source-unreadable", "error", 1),
        "gone.jsonl",
        {"sheet": "dataset,source\npets,gone.jsonl\n"},
        {"sheet": "dataset,source\npets,pets/train.jsonl\n"},
    ),
    (
        ("source-unreadable", "error", 1),
        "row 3: 'cow' is not a class",
        classes("cat", "dog") | row_3([r | {"label": "cat"} for r in ROWS], label="cow"),
        classes("cat", "dog") | row_3([r | {"label": "cat"} for r in ROWS], label="dog"),
    ),
    (("template-error", "error", 1), "uper", {"jinja": "{{ text | uper }}" + ASK}, {}),
    (
        ("template-error", "error", 1),
        "fails on row 0",
        {"jinja": "{{ (1 // label) }}" + ASK},
        {"jinja": "{{ (1 + label) }}" + ASK},
    ),
    (
        ("undefined-variable", "error", 12),
        "reads 'txt', which the data lacks. Did you mean 'text'?",
        {"jinja": "{{ txt }}" + ASK},
        {"jinja": "{{ txt | default('') }}{% if label %}{% set n = 1 %}{% endif %}{{ n }}" + ASK},
    ),
    (
        ("undefined-variable", "error", 12),
        "reads 'pet.nam', which the data lacks. Did you mean 'name'?",
        NESTED | {"jinja": "{{ pet.nam }}" + ASK},
        NESTED | {"jinja": "{{ pet.name }}{{ pet.keys() | length }}" + ASK},
    ),
    (
        ("null-field", "note", 1),
        "show nothing where 'text' has no value. row 3: '?'",
        row_3(text=None),
        row_3(text=None) | {"jinja": "{% if text %}{{ text }}{% endif %}" + ASK[10:]},
    ),
    (
        ("null-field", "warning", 1),
        "row 3: 'None?'",
        row_3(text=None) | PRINTING,
        row_3(text=None)
        | PRINTING
        | {"jinja": "None or {% if text %}{{ text }}{% endif %} ||| {{ answer_choices[label] }}"},
    ),
    (
        ("null-field", "warning", 1),
        "where 'pet' has no value. row 3",
        row_3(NESTED["rows"], pet={"name": None}) | PRINTING | {"jinja": "{{ pet.name }} " + ASK},
        row_3(NESTED["rows"], pet={"name": "None"}) | PRINTING | {"jinja": "{{ pet.name }} " + ASK},
    ),
    (
        ("single-braces", "error", 12),
        "has {text}, which is copied into the examples as it stands",
        {"jinja": "Pet: {text} ||| {{ answer_choices[label] }}"},
        {},
    ),
    (
        ("constant-input", "error", 12),
        "the same input",
        {"jinja": "{{ ['Which?', 'What?'] | choice }} ||| {{ answer_choices[label] }}"},
        {"jinja": "{{ ['Which?', 'What?'] | choice }} " + ASK},
    ),
    (
        ("constant-input", "error", 12),
        "'Which?'",
        {"jinja": "Which? ||| {{ answer_choices[label] }}", "toml": f"{TRAIN}shots = 2"},
        {"toml": f"{TRAIN}shots = 2"},
    ),
    (
        ("constant-input", "warning", 12),
        "'Name a pet'",
        SAY | {"jinja": "Name a pet ||| {{ text }}"},
        SAY | {"rows": [row | {"label": number // 11} for number, row in enumerate(ROWS)]},
    ),
    (
        ("constant-input", "error", 3),
        "'Which?'",
        {"jinja": "Which? ||| {{ answer_choices[label] }}", "rows": ROWS[:3]},
        {"rows": [row | {"text": "pet"} for row in ROWS[:3]]},
    ),
    (
        ("constant-input", "error", 12),
        "'pet?'",
        {"rows": [row | {"text": "pet"} for row in ROWS]},
        {},
    ),
    (
        ("single-braces", "warning", 12),
        "has {pet}",
        NESTED | {"jinja": "{pet.name} {{ pet.name }} " + ASK},
        NESTED | {"jinja": "{{ pet.name }} " + ASK},
    ),
    (
        ("no-tokens", "warning", 1),
        "inputs with no tokens",
        row_3(text="\u200b") | {"jinja": ASK.replace("?", "")},
        row_3(text="\u200b"),
    ),
    (("no-tokens", "warning", 1), "targets with no", SAY | row_3(text="\u200b"), SAY),
    (
        ("random-target", "error", 12),
        "12 of 12 sampled examples get different targets for the same input",
        guessing("[0, 1]", "label"),
        guessing("[0, 1]", "guess"),
    ),
    (
        ("random-target", "warning", 12),
        "row 0: 'pet 0 Is it 0?' -> ",
        guessing("votes", "label", None),
        guessing("votes", "guess", None),
    ),
    (("random-target", "note", 12), "'rex'", ALIASES, ALIASES | REFERENCES),
    (
        ("random-target", "note", 12),
        "'rex'",
        ALIASES | {"choices": "rex ||| max ||| tom"},
        ALIASES | {"choices": "rex ||| max ||| tom"} | REFERENCES,
    ),
    (
        ("class-number", "warning", 12),
        "such as 0 for 'cat', and the template prints the number",
        PETS | {"jinja": "{{ text }} ||| {{ label }}", "choices": None},
        PETS | {"jinja": "{{ text }} ||| {{ label }}", "choices": "0 ||| 1"},
    ),
    (
        ("class-number", "warning", 12),
        "such as 0 for '1'",
        classes("1", "2")
        | {"jinja": "{{ text }} ||| {{ label | trim }} stars", "choices": None}
        | {"rows": [row | {"label": row["label"] + 1} for row in ROWS]},
        classes("0", "1") | {"jinja": "{{ text }} ||| {{ label }} stars", "choices": None},
    ),
    *(
        (
            ("class-number", "error", 12),
            "never equals the text 'dog'",
            PETS | {"jinja": f"{{% if {wrong} %}}Woof{{% endif %}}{ASK}"},
            PETS | {"jinja": f"{{% if {right} %}}Woof{{% endif %}}{ASK}"},
        )
        for wrong, right in [
            ("label == 'dog'", "label == 1"),
            ("'dog' != label", "'dog' != answer_choices[label]"),
            ("label in ['dog', 'cow']", "text in ['dog', 'cow']"),
            ("label | lower == 'dog'", "label | string == '1'"),
            ("label is eq 'dog'", "label is eq 1"),
            ("{'dog': 1}[label]", "{1: 1}[label]"),
        ]
    ),
    (
        ("label-order", "error", 8),
        "'contradiction' gets 'Maybe', 'neutral' gets 'No'",
        nli("So?", "Yes ||| Maybe ||| No"),
        nli("So?", "Yes ||| No ||| Maybe"),
    ),
    (
        ("label-order", "warning", 8),
        "'contradiction' gets 'True', 'entailment' gets 'False'",
        nli("True, false or neither?", "False ||| True ||| Neither"),
        nli("Do they contradict each other?", "No ||| Yes ||| Maybe"),
    ),
    (
        ("label-order", "warning", 12),
        "'entailment' gets 'No'",
        nli("Does it follow?", "No ||| Yes", ("entailment", "not_entailment")),
        nli("Does it follow?", "Yes ||| No", ("entailment", "not_entailment")),
    ),
    *(
        (
            ("label-order", severity, count),
            words,
            text_labels("So?", wrong, *names),
            text_labels("So?", right, *names),
        )
        for severity, count, words, wrong, right, names in [
            ("error", 12, "'a' gets 'B', 'b' gets 'A'", "B ||| A", "A ||| B", "ab"),
            ("error", 12, "'spam' gets", "spam ||| not spam", "ham ||| spam", ("not spam", "spam")),
            ("error", 8, "'neutral' gets 'No'", "Yes ||| No ||| Maybe", YES_MAYBE_NO, NLI),
            ("warning", 8, "'entailment' gets 'No'", "No ||| Maybe ||| Yes", YES_MAYBE_NO, NLI),
        ]
    ),
    (
        ("cut-too-short", "warning", 1),
        "row 3: 204 characters are cut to 3",
        row_3(text="pet " + "a" * 200) | {"toml": 'field_limit = 50\n[accept]\ntruncated = ["*"]'},
        row_3(text="pet " + "a" * 200) | {"toml": "field_limit = 0"},
    ),
    (("no-examples", "error", 12), "no_separator", {"jinja": "{{ text }}"}, {}),
    (
        ("rows-dropped", "warning", 1),
        "row 3: label=1, text=''",
        row_3(text="") | {"jinja": ASK.replace("?", "")},
        {"jinja": ASK.replace("?", "")},
    ),
    (
        ("rows-dropped", "note", 1),
        "skipped by a condition",
        {"jinja": f"{{% if text != 'pet 3' %}}{ASK}{{% endif %}}"},
        {"jinja": f"{{% if text %}}{ASK}{{% endif %}}"},
    ),
    (("label-outside-choices", "error", 1), "row 3: the label 2", row_3(label=2), row_3(label=0)),
    (("unlabelled", "warning", 1), "are dropped. row 3: label=None", row_3(label=None), {}),
    (("unlabelled", "error", 1), "'<NO LABEL>', label=-1", row_3(label=-1) | PRINTING, PRINTING),
    (
        ("unlabelled", "warning", 1),
        "have no label",
        {"sheet": BOTH, "rows": {"train": ROWS, "test": row_3(OTHERS, label=-1)["rows"]}},
        {"sheet": BOTH, "rows": {"train": ROWS, "test": OTHERS}},
    ),
    (
        ("unlabelled", "error", 12),
        "no target to score",
        {"sheet": BOTH, "rows": {"train": ROWS, "test": [r | {"label": -1} for r in OTHERS]}},
        {"rows": {"train": ROWS, "test": [r | {"label": -1} for r in OTHERS]}},
    ),
    (
        ("unlabelled", "error", 1),
        "no target to score",
        {"sheet": BOTH, "rows": {"train": ROWS, "test": [{"text": "beast"}]}},
        {"rows": {"train": ROWS, "test": [{"text": "beast"}]}},
    ),
    (
        ("size-mismatch", "warning", 108),
        "train_size is 120, but there are 12",
        {"sheet": SIZED.format(120)},
        {"sheet": SIZED.format(12)},
    ),
    (
        ("target-not-in-choices", "error", 6),
        "row 1: 'Dog' is not in 'cat ||| dog'",
        {"jinja": "{{ text }} ||| {{ ['cat', 'Dog'][label] }}"},
        {"jinja": "{{ text }} ||| {{ ['cat', 'dog'][label] }}"},
    ),
    (("duplicate-choices", "error", 12), "twice", {"choices": "cat ||| dog ||| cat"}, {}),
    (
        ("duplicate-choices", "warning", 1),
        "row 3: 'cat ||| cat'",
        OWN_CHOICES | row_3(OWN_CHOICES["rows"], options=["cat", "cat"]),
        OWN_CHOICES,
    ),
    (
        ("duplicate-choices", "error", 12),
        "the same tokens",
        {"choices": "cat ||| dog ||| 猫 ||| 犬"},
        {"choices": "cat ||| dog ||| cow ||| hen"},
    ),
    (
        ("constant-target", "error", 12),
        "'cat'",
        {"rows": [row | {"label": 0} for row in ROWS]},
        {"rows": [row | {"label": 0} for row in ROWS[:4]]},
    ),
    (
        ("label-order", "error", 12),
        "'cat' gets 'dog', 'dog' gets 'cat'",
        classes("dog", "cat"),
        classes("dog", "cat") | {"jinja": "{{ text }} ||| {{ answer_choices[1 - label] }}"},
    ),
    (
        ("label-order", "error", 12),
        "'neg' gets 'Positive'",
        asking("Good or not?", "Positive ||| Negative", "neg", "pos"),
        asking("This is not", "Positive ||| Negative", "neg", "pos"),
    ),
    (
        ("label-order", "error", 12),
        "'pos' gets 'No'",
        asking("Is this review positive?", "Yes ||| No", "neg", "pos"),
        asking("Is it negative?", "Yes ||| No", "neg", "pos"),
    ),
    (
        ("label-order", "warning", 12),
        "'spam' gets 'No'",
        asking("Is it free of spam?", "Yes ||| No", "ham", "spam"),
        asking("Is it free of spam?", "No ||| Yes", "ham", "spam"),
    ),
    *(
        (
            ("label-order", severity, 12),
            "'False' gets 'Yes', 'True' gets 'No'",
            boolean(column, question, "Yes ||| No"),
            boolean(column, question, "No ||| Yes"),
        )
        for severity, column, question in [
            ("error", "is_spam", "Is this message spam?"),
            ("error", "answer", "Answer yes or no."),
            ("warning", "toxic", "Is it safe?"),
        ]
    ),
    *(
        (
            ("class-number", "error", 12),
            f"never equals the text {text!r}",
            {"jinja": f"{{% if n == {text!r} %}}Woof{{% endif %}}{ASK}", "rows": rows},
            {"jinja": f"{{% if {right} %}}Woof{{% endif %}}{ASK}", "rows": rows},
        )
        for kind, text, right in [
            (int, "1", "n | string == '1'"),
            (int, "1", "n == '1' or n == 1"),
            (int, "0", "n != ''"),
            (bool, "True", "n | string == 'True'"),
        ]
        for rows in [[row | {"n": kind(row["label"])} for row in ROWS]]
    ),
    (
        ("label-order", "error", 12),
        "'False' gets 'True'",
        asking("True or false?", "True ||| False", "False", "True"),
        asking("Is it false?", "True ||| False", "False", "True"),
    ),
    (("truncated", "warning", 1), "cat dog'", LONG | {"inputs_length": 20}, LONG),
    (("truncated", "warning", 1), "dog?'", LONG | {"inputs_length": 20, "toml": END_CUT}, LONG),
    (
        ("truncated", "warning", 1),
        "targets of more than 20 tokens",
        LONG | SAY | {"targets_length": 20},
        LONG | SAY | {"inputs_length": 20},
    ),
    (
        ("truncated", "warning", 1),
        "cut to at most 50 characters. row 3: 123 characters are cut to 43",
        LONG | {"toml": "field_limit = 50"},
        LONG | {"toml": "field_limit = 0"},
    ),
    (
        ("unknown-tokens", "warning", 1),
        "lacks: '猫' '犬'.",
        row_3(text="猫 a 猫 犬"),
        row_3(text="a"),
    ),
    (
        ("unknown-tokens", "error", 12),
        "targets with characters",
        {"choices": "cat ☹ ||| dog ☺"},
        {},
    ),
    (
        ("whitespace-lost", "warning", 1),
        "indentation",
        row_3(text="if a\n    b"),
        {"jinja": "Look\n    here\n" + ASK},
    ),
    (
        ("whitespace-lost", "warning", 1),
        "targets whose data has line breaks",
        SAY | row_3(text="one\ntwo"),
        row_3(text="one\ntwo")
        | SAY
        | {"jinja": "Say {{ label }} ||| It\nis {{ text | replace('\n', ' ') }}"},
    ),
    (
        ("whitespace-lost", "note", 1),
        "row 3: 'milk\\neggs?'",
        row_3(text="milk\neggs"),
        row_3(text="It rained.\n\nWe stayed in."),
    ),
    (
        ("whitespace-lost", "warning", 1),
        "tabs",
        {"jinja": "{{ pet.rows | join(' ') }}" + ASK}
        | row_3([row | {"pet": {"rows": []}} for row in ROWS], pet={"rows": ["a", "b\tc\td"]}),
        row_3(text="a stray\ttab"),
    ),
    (
        ("whitespace-lost", "error", 12),
        "differ only in whitespace",
        {"choices": "a b ||| a  b"},
        {"choices": "a b ||| ab"},
    ),
    (
        ("no-templates", "error", 1),
        "cows has no templates",
        {"sheet": "dataset,groups,source\npets,train,pets\ncows,train,pets\n"},
        {},
    ),
    (
        ("template-repeated", "warning", 1),
        "has the same id",
        {"text": "templates:" + 2 * REPEATED},
        {"text": "templates:" + REPEATED},
    ),
    (
        ("no-group", "note", 1),
        "cows is in no group",
        {"sheet": "dataset,groups,source\npets,train,pets\ncows,,pets\n"},
        {},
    ),
    (
        ("group-misspelt", "error", 1),
        "'trian' of pets is a near miss of 'train'",
        {"sheet": "dataset,groups,source\npets,train;trian,pets\n"},
        {"sheet": "dataset,groups,source\npets,train;trial,pets\n"},
    ),
    (
        ("group-unused", "warning", 1),
        "Did you mean 'train'?",
        {"sheet": "dataset,groups,source\npets,train;train2,pets\n", "toml": TRAIN},
        {"toml": TRAIN},
    ),
    (
        ("choice-unused", "warning", 1),
        "'pets_a' adds no task",
        {"text": TWO, "toml": f'{TRAIN}include = ["pets_a", "pets_b"]\nexclude = ["pets_a"]'},
        {"text": TWO, "toml": f'{TRAIN}include = ["pets_a", "pets_b"]\nprompts_per_dataset = 1'},
    ),
    (
        ("exclusion-unused", "warning", 1),
        "'pets_knid' matches no task",
        {"toml": f'exclude = ["pets_knid"]\n{TRAIN}use_shared_exclude = false'},
        {"toml": f'exclude = ["pets_kind"]\n{TRAIN}use_shared_exclude = false'},
    ),
    (
        ("unknown-metric", "error", 1),
        "Did you mean 'accuracy'",
        {"toml": '[datasets.pets]\nmetrics = ["Acuracy"]'},
        {"toml": '[datasets.pets]\nmetrics = ["Accuracy"]'},
    ),
    (
        ("empty-mixture", "warning", 1),
        "'mix' has no tasks",
        {"toml": f'{TRAIN}exclude = ["pets_*"]'},
        {"toml": TRAIN},
    ),
    (
        ("acceptance-unused", "note", 1),
        "No truncated finding matches 'pets_*'",
        {"toml": '[accept]\ntruncated = ["pets_*"]'},
        {"toml": "[accept]"},
    ),
]


@pytest.mark.parametrize(
    ("expected", "words", "fault", "twin"), CASES, ids=[c[0][0] for c in CASES]
)
def test_the_fault_is_found_and_its_twin_is_silent(check, expected, words, fault, twin):
    findings = [finding for finding in check(**fault) if not finding.accepted]

    assert brief(findings) == [expected]
    assert words in f"{findings[0].message} {findings[0].example}"
    assert findings[0].example and findings[0].fix
    assert check(**twin) == []


def talk(*texts, **first):
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return [turns[0] | first, *turns[1:]]


def chats(third=None, **options):
    rows = [{"messages": talk(f"pet {n}?", f"cat {n}")} for n in range(12)]
    toml = '[datasets.pets]\nshape = "messages"'
    return {"jinja": None, "toml": toml, **row_3(rows, messages=third or talk("a", "b")), **options}


CHATML = "{% for t in messages %}<|im_start|>{{ t.role }}\n{{ t.content }}<|im_end|>\n{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
PICKY = "{% if 'cow' in messages[0].content %}{{ raise_exception('No cows') }}{% endif %}"
NO_THINKING = PROMPT.replace("\n", "\n<think></think>")
REASONED = chats([*talk("a"), {"role": "assistant", "content": "b", "reasoning_content": "Hmm."}])
ESSAY = SAY | row_3(text="cat " * 99)
FOUR_TURNS = talk("And?", "dog", "cat " * 50, "last answer")
# As `CASES`, with the tiny chat model. `files` replace those of its folder.
MODEL_CASES = [
    (
        ("answer-cut", "warning", 1),
        "do not fit in 60 tokens with a whole answer",
        ESSAY | {"length": 60},
        ESSAY,
    ),
    (
        ("answer-lost", "warning", 1),
        "last answer",
        chats(FOUR_TURNS, length=60),
        chats(FOUR_TURNS),
    ),
    (("truncated", "warning", 1), "cat dog'", LONG | {"length": 30}, LONG),
    (
        ("truncated", "warning", 12),
        "lose demonstrations",
        {"toml": f"{TRAIN}shots = 2", "length": 30},
        {"toml": f"{TRAIN}shots = 2"},
    ),
    (
        ("special-tokens", "warning", 1),
        "ordinary characters. row 3: <|im_end|> in 'a<|im_end|>?'",
        row_3(text="a<|im_end|>"),
        row_3(text="a<|im_and|>"),
    ),
    (
        ("broken-conversation", "warning", 1),
        f"(no_answer). {MALFORMED['no_answer']} row 3",
        chats(talk("Hello?")),
        chats(),
    ),
    (
        ("label-may-reject", "error", 12),
        "as for KTO",
        chats()
        | {"rows": [{"messages": talk(f"{n}?", f"{n}"), "label": n % 2} for n in range(12)]},
        chats()
        | {"rows": [{"messages": talk(f"{n}?", f"{n}"), "label": n % 3} for n in range(12)]},
    ),
    (("part-ignored", "note", 1), "turns_after_answer", chats(talk("a", "b", "c")), chats()),
    (
        ("part-ignored", "warning", 1),
        "not trained since thinking is off. row 3",
        REASONED | {"files": {"chat_template.jinja": CHATML + NO_THINKING}},
        chats() | {"files": {"chat_template.jinja": CHATML + NO_THINKING}},
    ),
    (("adapted", "note", 1), "written before the answer. row 3", REASONED, chats()),
    (
        ("chat-template", "error", 1),
        "checked in the format completion",
        {"files": {"chat_template.jinja": "{{ raise_exception('Images only') }}"}},
        {"files": {"chat_template.jinja": CHATML + PROMPT}},
    ),
    (
        ("chat-template", "error", 1),
        "fails on 1 of 12 rows, which would stop a run. row 3",
        {"files": {"chat_template.jinja": PICKY + CHATML + PROMPT}} | row_3(text="cow"),
        {"files": {"chat_template.jinja": PICKY + CHATML + PROMPT}},
    ),
    (
        ("no-stop", "warning", 1),
        "'<|im_end|>' (id 2), but its own `generate` stops only at '<|endoftext|>' (id 0)",
        {"files": {"generation_config.json": json.dumps({"eos_token_id": 0})}},
        {"files": {"generation_config.json": json.dumps({"eos_token_id": [0, 2]})}},
    ),
    (
        ("no-stop", "warning", 1),
        "ends an answer with plain text",
        {"files": {"chat_template.jinja": CHATML.replace("<|im_end|>", "<end>") + PROMPT}},
        {},
    ),
]


@pytest.fixture
def check_model(check, tiny_chat, tmp_path_factory):
    def run(files=None, toml="", model=tiny_chat, **options):
        if files:
            model = shutil.copytree(model, tmp_path_factory.mktemp("changed") / "model")
            for name, text in files.items():
                (model / name).write_text(text)
        return check(toml=f'model = "{model}"\n{toml}', **options)

    return run


@pytest.mark.parametrize(
    ("expected", "words", "fault", "twin"), MODEL_CASES, ids=[c[0][0] for c in MODEL_CASES]
)
def test_a_models_fault_is_found_and_its_twin_is_silent(check_model, expected, words, fault, twin):
    findings = check_model(**fault)

    assert brief(findings) == [expected]
    assert words in f"{findings[0].message} {findings[0].example}"
    assert findings[0].example and findings[0].fix
    assert check_model(**twin) == []


@pytest.mark.parametrize("prompt_format", ["chat", "completion"])
def test_a_model_is_not_blamed_for_what_the_vocabulary_lacks(check, check_model, prompt_format):
    rows = SAY | row_3(text="if 猫:\n    {x}")
    # As in GPT-2, the unknown token is EOS too.
    config = {"eos_token": "<|im_end|>", "unk_token": "<|im_end|>"}
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    files = {"tokenizer_config.json": json.dumps(config)}

    assert {finding.code for finding in check(**rows)} == {"unknown-tokens", "whitespace-lost"}
    assert check_model(files, f'prompt_format = "{prompt_format}"', **rows) == []


def test_an_encoder_decoder_is_judged_by_its_own_tokenizer(check_model, tiny_t5):
    rows = row_3(text="猫 cat </s> " + "cat " * 30)
    findings = check_model(model=tiny_t5, inputs_length=30, **rows)

    assert [f.code for f in findings] == ["truncated", "special-tokens", "unknown-tokens"]
    assert "encoded as that token" in findings[1].message
    assert check_model(model=tiny_t5) == []
    files = {"generation_config.json": '{"eos_token_id": 0}'}
    assert brief(check_model(files, model=tiny_t5)) == [("no-stop", "warning", 1)]


def test_rows_on_which_a_chat_template_fails_are_counted_and_the_rest_checked(check_model):
    files = {"chat_template.jinja": PICKY + CHATML + PROMPT}
    cows = [row | {"text": "cow"} for row in ROWS]

    assert brief(check_model(files, rows=cows)) == [("chat-template", "error", 12)]
    assert brief(check_model(files, rows=cows[:2] + LONG["rows"], length=30)) == [
        ("chat-template", "error", 2),
        ("truncated", "warning", 1),
    ]


def test_conversations_are_checked_without_a_model(check):
    assert brief(check(**chats(talk("a", " ")))) == [("broken-conversation", "warning", 1)]
    assert brief(check(**chats() | {"rows": ROWS})) == [("undefined-variable", "error", 12)]
    assert brief(check(**chats() | {"rows": [{"messages": talk("a")}]})) == [
        ("no-examples", "error", 1),
        ("broken-conversation", "warning", 1),
    ]


def test_every_code_is_planted():
    overlap = {code for code in CODES if "overlap" in code} | {"repeated-rows"}

    assert {case[0][0] for case in CASES + MODEL_CASES} == CODES.keys() - overlap


def test_the_table_has_just_the_variants_that_the_checks_name():
    files = Path(promptmix.checks.__file__).parent.rglob("*.py")
    source = "".join(file.read_text(encoding="utf-8") for file in files)

    assert set(re.findall(rf'"((?:{"|".join(CODES)})/[\w-]+)"', source)) == KINDS.keys() - CODES


def test_a_split_that_nothing_uses_has_milder_findings(check):
    rows = {"train": ROWS, "test": [{"text": "猫", "label": 2}, OTHERS[0]]}
    jinja = "{{ text }} ||| {{ ['cat', 'dog', 'cow'][label] }}"

    assert brief(check(jinja, rows=rows)) == [("target-not-in-choices", "warning", 1)]
    assert brief(check(jinja, rows=rows, split="test")) == [
        ("target-not-in-choices", "warning", 1),
        ("unknown-tokens", "note", 1),
    ]


def test_texts_that_name_no_class_may_get_each_others_words(check):
    opposites = text_labels("{{ label }} is unlike", "cold ||| hot", "hot", "cold")
    positions = text_labels("Stars?", "1 ||| 2 ||| 3", "0", "1", "2")
    notes = [{"text": f"pet {n}", "note": ["cat", "dog", f"n{n}"][min(n, 2)]} for n in range(300)]
    by_note = "{{ text }} ||| {{ answer_choices[(note == 'cat') | int] }}"
    merged = text_labels("So?", "bad ||| good", "bad", "good", "very bad", "very good")
    merged["jinja"] = merged["jinja"].replace("(label)", "(label) % 2")

    assert check(**merged) == []
    assert check(**opposites) == check(**positions) == check(by_note, rows=notes) == []
    assert brief(check(by_note, rows=notes[:3])) == [("label-order", "error", 3)]


def test_a_severe_cut_is_a_warning_however_rare(check):
    rows = row_3(ROWS * 20, text="pet " + "a" * 200)

    findings = check(**rows, toml="field_limit = 50")

    assert brief(findings) == [("cut-too-short", "warning", 1), ("truncated", "note", 1)]


def test_a_cut_target_loses_text_and_keeps_its_eos(check):
    rows = [{"text": "a a the", "label": 0}, {"text": "a", "label": 1}]

    (finding,) = check(**SAY, rows=rows, targets_length=3)

    assert finding.example == "row 0: 4 tokens, which lose 'the'"


def test_both_ends_of_a_long_lost_text_are_shown(check):
    rows = row_3(text="a " * 20 + "dog " + "a " * 3000 + "cat")

    (finding,) = check(**rows, toml=END_CUT, inputs_length=20)

    assert finding.example.endswith(f"lose 'dog {'a ' * 38}' ... '{'a ' * 38}cat?'")


def test_inputs_that_the_vocabulary_makes_the_same_are_an_error(check):
    findings = check(rows=[{"text": "猫", "label": 0}, {"text": "犬", "label": 1}])

    assert brief(findings) == [("constant-input", "error", 2), ("unknown-tokens", "warning", 2)]


def test_a_rare_clash_of_drawn_options_is_not_the_templates_fault(check):
    rows = row_3([row | {"options": ["a", "b"]} for row in ROWS], options=["a", "a"])

    assert check(**guessing("[0, 1]", "options[guess]") | rows) == []


def test_jobs_add_up_and_the_example_is_the_first(check):
    # The first job has only cats, and the second only dogs.
    rows = [{"text": "pet", "label": number // 2500} for number in range(5000)]
    rows[2600]["text"] = rows[4900]["text"] = rows[7]["text"] = "猫"
    rows[4000]["text"] = ""

    findings = check(jinja=ASK.replace("?", ""), rows=rows)

    assert brief(findings) == [("rows-dropped", "warning", 1), ("unknown-tokens", "note", 3)]
    assert [finding.example.split(":")[0] for finding in findings] == ["row 4000", "row 7"]


def test_the_first_failing_row_is_named(check):
    rows = [{"text": "pet", "label": int(number not in (2400, 2600))} for number in range(5000)]

    (finding,) = check(jinja="{{ (1 // label) }}" + ASK, rows=rows)

    assert finding.code == "template-error"
    assert "fails on row 2400" in finding.message
    assert finding.message.endswith("(split train)")


def test_each_reason_for_dropping_has_its_own_first_row(check):
    rows = row_3(text="")["rows"] + [{"text": "skip", "label": 0}, {"text": "", "label": 0}]
    jinja = "{% if text != 'skip' %}{{ text }} ||| {{ answer_choices[label] }}{% endif %}"

    assert [(f.count, f.example) for f in check(jinja, rows=rows)] == [
        (2, "row 3: label=1, text=''"),
        (1, "row 12: label=0, text='skip'"),
    ]


def test_large_rows_are_measured_a_few_at_a_time_and_add_up(check):
    rows = [{"text": f"{n} " + "猫 cat " * 40_000 * (n % 2), "label": n % 2} for n in range(20)]

    findings = check(rows=rows, inputs_length=50)

    assert brief(findings) == [("truncated", "warning", 10), ("unknown-tokens", "warning", 10)]
    assert [finding.example.split(":")[0] for finding in findings] == ["row 1", "row 1"]
