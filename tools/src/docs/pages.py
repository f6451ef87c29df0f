"""Which pages the site has, and in what order. MkDocs calls the two `on_` functions.

Pages keep their paths in the repository, so one link serves both. `docs/README.md` is the index,
and the menu is read from it: a page that it leaves out is a warning.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

from docs import reference

ROOT = Path(__file__).parents[3]
_WRITTEN = (
    *("README.md", "CHANGELOG.md", "CONTRIBUTING.md"),
    *("docs/*.md", "docs/*.svg", "tutorials/README.md"),
)


def on_config(config: Any) -> None:
    menu: list[dict[str, Any]] = [{"minigluon": "README.md"}, {"All pages": "docs/README.md"}]
    for section in (ROOT / "docs/README.md").read_text("utf-8").split("\n## ")[1:]:
        links = re.findall(r"^\| \[(.+?)\]\((.+?)\)", section, re.MULTILINE)
        pages = [{title: _from_root(target)} for title, target in links]
        menu.append({section.partition("\n")[0]: pages})
    modules = [{name: f"api/{name}.md"} for name in reference.MODULES]
    config.nav = [*menu, {"API reference": modules}]


def _from_root(link: str) -> str:
    return (ROOT / "docs" / link).resolve().relative_to(ROOT.resolve()).as_posix()


def on_files(files: Files, config: Any) -> Files:
    pages = [file for file in files if file.src_dir != config.docs_dir]  # The theme's own.
    for pattern in (*_WRITTEN, "tutorials/*.py"):
        for path in sorted(ROOT.glob(pattern)):
            name = path.relative_to(ROOT).as_posix()
            pages.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    for name, text in reference.pages().items():
        pages.append(File.generated(config, f"api/{name}.md", content=text))
    return Files(pages)
