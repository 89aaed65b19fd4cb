import pytest

from zoo.config.python_messages import in_python, worded


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Raise --patience or --model.lr.", "Raise `patience` or model.lr."),
        ("Compare with `zoo bench --splits`.", "Compare with `zoo.bench(splits=...)`."),
        ("Resume with: zoo fit --ckpt_path 'a b'", "Resume with: zoo.fit(ckpt_path='a b')"),
        ("Use `zoo embed --pool mean`.", None),
        ("There is no column 'a --flag'.", None),
    ],
)
def test_only_python_gets_arguments_for_flags(text, expected):
    with in_python():
        assert worded(text) == (expected or text)
    assert worded(text) == text
