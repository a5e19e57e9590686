import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    str(page.relative_to(ROOT)): page
    for pattern in ("*.md", "docs/*.md", "checkpoints/*.md")
    for page in ROOT.glob(pattern)
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    if page == "docs/evaluation.md":
        assert names["means"]["psnr/sensing m=100/CSGM"] > 20
        assert names["sharpness"](names["images"], names["images"]).tolist() == [0] * 4
    else:
        assert names["solution"].x.shape == names["x"].shape


def test_the_example_configs_are_valid(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "laboratory.py").write_text(blocks("docs/own-code.md", "python")[0], "utf-8")
    tasks = "inpaint mask=random noise=0", "celeba-dcgan: sensing m=200"
    for example, task in zip(blocks("docs/evaluation.md", "yaml"), tasks, strict=True):
        (tmp_path / "mine.yaml").write_text(example, "utf-8")
        assert command("dashboard", "--config", tmp_path / "mine.yaml", "--dry_run") == 0
        assert task in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", PAGES[page].read_text("utf-8"))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_the_guides_operator_and_solver_evaluate(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, language in ("laboratory.py", "python"), ("mine.yaml", "yaml"):
        (tmp_path / name).write_text(blocks("docs/own-code.md", language)[0], "utf-8")
    quiet = "--out", tmp_path / "out", "--wandb.mode", "disabled"
    assert command("evaluate-solvers", "--config", tmp_path / "mine.yaml", *quiet) == 0
    assert "laboratory:ridge" in capsys.readouterr().out
