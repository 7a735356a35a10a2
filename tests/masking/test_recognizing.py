"""What counts as a secret in flags, files and logs, and that a program gets back exactly what was taken out."""

import json
import os
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.masking import texts, vault
from runner.masking.settings import concealed_arguments, concealed_command
from runner.storage import file_secrets, nearby_secrets

SECRET = "Zq7madeUp81xKw"


@pytest.mark.parametrize(
    "words",
    [
        "--wandb-key X",
        "--wandb_key=X",
        "hf.token=X",
        "+logger.api_key=X",
        "--passwd X",
        "--db-pass X",
        "--hub_token X",
        "--clientSecret X",
        "--db-pw X",
        "--opts SOLVER.LR 0.1 WANDB.API_KEY X",
        "--api-keys first X",
        "--extra '--token X'",
        "--aws-secret-access-key X",
        "--db postgresql://me:X@host/db",
        "--url https://host/rows?access_token=X&page=2",
        """--options '{"apiKey": "X"}'""",
    ],
)
@pytest.mark.parametrize("value", [SECRET, "abc", "5%x!"])
def test_a_scripts_secret_flags_are_concealed_and_revealed(words, value):
    command = ["train.py", *shlex.split(words.replace("X", value))]

    stored = concealed_command(command)

    assert value not in " ".join(stored) and [vault.revealed(word) for word in stored] == command


@pytest.mark.parametrize(
    "words",
    [
        "--eos-token </s> --pad-token [PAD] --bos_token=start --mask-token MASK --placeholder_token sks",
        "--max-tokens 4096 --token-dropout 0.1 --token-mixer attention --tokenizer bert-base-uncased",
        "--label-key target --sort-key length --key image --forward-pass fused --patience 10 --path data/run2024final",
        "--use-auth-token --epochs 3 --token true --credentials keys/gcp.json --token-file token --secret-size 100",
        "--model-key vit-base-patch16-224 --sos-token SOS --pool-token cls --user-key user_id --pass forward",
        "tgt_token=eng_Latn s3_key=datasets/train.tar ckpt_key=epoch10-step5000 --arch-key efficientnetb0",
        "--author me --wandb-key {key} model.token=${oc.env:HF_TOKEN} --url https://host:8080/a@b",
    ],
)
def test_other_flags_stay(words):
    assert concealed_command(words.split()) == words.split()


def test_each_swept_secret_gets_a_variable_of_its_own_and_a_second_pass_changes_nothing():
    stored = concealed_arguments(
        ["mode=eager", "+args.token='a,b',second", "--", "python", "t.py", "--token", "{token}"]
    )

    assert stored[1] == "+args.token='TORCH_MATRIX_SECRET_ARGS_TOKEN',TORCH_MATRIX_SECRET_ARGS_TOKEN_2"
    assert concealed_arguments(stored) == stored


FILES = {
    "plain.yaml": "lr: 0.1\nwandb_api_key: X # mine\n",
    "nested.yaml": "wandb:\n  key: 'two words X'\n  project: kept\napi_keys:\n  - X\n",
    "block.yaml": "lr: 0.1\nprivate_key: |\n  first\n  X\n",
    "windows.yaml": "\ufeff# caf\udce9\r\npassword: &own X\r\n# token: X\r\n",
    "tabs.json": '{\n\t"hub": {"token": "X"},\n\t"credentials": {"value": "X"}\n}',
    "a.toml": '[db]\npassword = """\nX\n"""\nurl = "mysql://me:X@host"\n',
    "a.ini": "[db]\npassword = two words X\r\n",
    "default.yaml": "password: ${oc.env:DB_PASSWORD,X}\n",
    "unnamed.yaml": "token: ${oc.env:MINE,X}\nsecret: ${oc.select:a.b,X}\ndb:\n  password: \"${OTHER:-'X'}\"\n",
    "job.yaml": "env:\n- name: WANDB_API_KEY\n  value: X\nargs: [--api-key, X]\ncmd: train --password X\n",
    "deep.yaml": "secrets:\n  prod:\n    wandb: X\n",
    "section.toml": '[secrets]\nwandb = "X"\n[other]\napi_keys = [\n  "X",\n]\n',
    "odd.py": '\ufeff# é\r\nA = "é"; API_KEY = os.getenv("K") or "X"\r\nSECRET_KEY, n = b"X", 1',
    "nested.py": 'API_KEYS = {"a": [r"X"]}',
    "wrapped.py": 'PASSWORD = (\n    "first half"\n    "X"\n)\nget(url, auth=("me", "X"))\ndef f(token="X"): ...',
    "prose.py": '"""train.py --api-key X"""\n# WANDB_API_KEY=X python train.py\nconnect("host=db password=X")',
    "calls.py": 'api_key: str = Field("X")\nAPI_KEY2 = f"X"\nsecret = "X".encode()\nlogin("X")\nrun("wandb login X")',
    "a.gin": "login.api_key = 'X'\n",
    "assigned.py": 'API_KEY = "X"\nos.environ["HF_TOKEN"] = \'X\'\nclass C:\n    token: str | None = "X"\n',
    "called.py": 'wandb.login(key="X")\nos.getenv("COMET_API_KEY", "X")\n',
    "default.py": 'parser.add_argument(\n    "-t", "--hf-token", help="yours (optional)", default="X"\n)\n',
}


@pytest.mark.parametrize("name", FILES)
def test_a_files_secrets_are_concealed_and_its_bytes_come_back(tmp_path, name):
    content = os.fsencode(FILES[name].replace("X", SECRET))
    (tmp_path / name).write_bytes(content)

    stored = file_secrets.concealed(tmp_path / name)

    assert not any(word in stored for word in (SECRET.encode(), b"two words", b"first"))
    assert vault.revealed_file(stored) == content
    for variable in vault.kept():
        del os.environ[variable]
    assert vault.recover(os.fsdecode(stored), os.fsdecode(content)) and vault.revealed_file(stored) == content
    assert not vault.recover(os.fsdecode(stored), "edited\n" + os.fsdecode(content))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "eos_token: </s>\napi_key: ${oc.env:KEY}\ntoken: null\nkey: image\nsecret: ???\ntoken_dim: 128\n"),
        ("c.py", 'def f(api_key):\n    """api_key: the key. Call f(api_key=api_key)."""\n    print("Password: ", "x")'),
        ("vocab.json", json.dumps({word: 10_000 + n for n, word in enumerate([*map(str, range(60)), "password"])})),
        ("b.py", 'names = {"n_token": "vocab_size"}\nglobal_token = "TILE_GLOBAL"'),
        ("a.py", 'token = "hello"\nkey = "state_dict"\nlogin(token=os.environ["HF_TOKEN"])\nrow = {"token": "Paris"}'),
    ],
)
def test_a_file_without_secrets_is_stored_as_it_is(tmp_path, name, text):
    (tmp_path / name).write_text(text)

    assert file_secrets.concealed(tmp_path / name) == text.encode()


@pytest.mark.parametrize(
    "line",
    [
        "401 for FROM_A_VARIABLE",
        "Namespace(lr=0.1, wandb_key='X')",
        "{'password': 'X'}",
        "Authorization: Bearer X",
        "GET https://me:X@host/rows?token=X",
        "logged in with hf_XXX",
    ],
)
def test_a_log_is_masked(line):
    os.environ["MY_SERVICE_TOKEN"] = "from a 'variable'"

    shown = texts.masked(line.replace("X", SECRET).replace("FROM_A_VARIABLE", "from a 'variable'"))

    assert SECRET not in shown and "variable" not in shown and "***" in shown


def test_of_the_projects_files_only_secrets_are_learned_and_no_words_of_its_data(project):
    project.write("data/example.json", json.dumps([{"token": word} for word in ("shapes", "TransformerEncoder")]))
    project.write(".env.example", "PASSWORD=example1")
    project.write(".env", "PASSWORD=test\nDB_PASSWORD=hunter2\nREDIS_PASSWORD=1234")
    project.write("wandb_key.txt", "first-secret\n")
    project.write(".secrets/all.toml", f'token = "{SECRET}"')

    nearby_secrets.learn_below([project.path])

    ordinary = "shapes TransformerEncoder example1 test 1234"
    assert texts.masked(f"{ordinary} hunter2 first-secret {SECRET}") == f"{ordinary} *** *** ***"


def test_an_ordinary_log_stays():
    os.environ.update(PWD="/home/me/project", TOKENIZERS_PARALLELISM="false", SSH_AUTH_SOCK="/run/agent")
    log = "KeyError: 'image' in /home/me/project, false\ntokens/s: 1234.5 max_token=512 eos_token='</s>' /run/agent\n"

    assert texts.masked(log) == log


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.sampled_from(["--password", "--name", "x"]))
def test_any_argument_reaches_the_script_as_it_was_typed(value, flag):
    command = ["train.py", flag, value, f"{flag}={value}"]

    assert [vault.revealed(word) for word in concealed_command(command)] == command
    for variable in vault.kept():
        del os.environ[variable]
