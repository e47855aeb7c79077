"""MkDocs hooks that bring linked files from outside `docs` into the site.

Pages can then link to the README and the examples by their real paths, which also work where the
Markdown is read as it is.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
OUTSIDE_PAGES = {
    ROOT / "README.md": "index.md",
    ROOT / "CHANGELOG.md": "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md": "CONTRIBUTING.md",
}
LOCAL_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def address(path: Path) -> str:
    """Where a file of the repository lies in the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return OUTSIDE_PAGES.get(path) or f"{path.relative_to(ROOT).as_posix()}.md"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    linked = {
        (page.parent / link).resolve()
        for page in [*OUTSIDE_PAGES, *DOCS.rglob("*.md")]
        for link in LOCAL_LINK.findall(page.read_text("utf-8"))
    }
    for path, name in OUTSIDE_PAGES.items():
        files.append(File.generated(config, name, content=path.read_text("utf-8")))
    for path in sorted(linked - OUTSIDE_PAGES.keys()):
        if path.is_file() and not path.is_relative_to(DOCS):
            title, code = path.relative_to(ROOT).as_posix(), path.read_text("utf-8")
            listing = f"# `{title}`\n\n```{path.suffix[1:]}\n{code}```\n"
            unlisted = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, address(path), content=listing, inclusion=unlisted))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    own = page.file.src_uri
    if page.file.inclusion is InclusionLevel.NOT_IN_NAV:  # a listing, whose brackets are code
        return markdown
    folder = ROOT if own in OUTSIDE_PAGES.values() else (DOCS / own).parent

    def moved(link: re.Match[str]) -> str:
        target = address((folder / link[0]).resolve())
        return Path(os.path.relpath(target, Path(own).parent)).as_posix()

    return LOCAL_LINK.sub(moved, markdown)
