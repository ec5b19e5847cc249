"""MkDocs hooks that build the site from pages written to be read in the repository."""

import ast
import posixpath
import re
import shutil
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(!?)\[([^\]]*)\]\(([^):#]+)(#[^)]*)?\)")
CODE_BLOCK = re.compile(r"(^```.*?^```)", re.MULTILINE | re.DOTALL)
# Classes that users receive, and never construct.
PRIVATE_CONSTRUCTORS = {"Attempt", "Claim", "CurrentAttempt", "Fault", "Run", "Subscription"}
OTHER_REFERENCES = [
    {"JavaScript": "api/javascript/index.html"},
    {"Rust": "api/rust/yanagi/index.html"},
    {"C": "api/c/yanagi_8h.html"},
]


def get_site_path(repository_path: str) -> str | None:
    """Returns None for a file that is not part of the site."""
    if repository_path.startswith("docs/") and not repository_path.endswith(".py"):
        return repository_path.removeprefix("docs/")
    return ROOT_PAGES.get(repository_path)


def list_python_modules() -> dict[str, list[str]]:
    """Returns the `__all__` of each public module."""
    modules = {}
    for path in (ROOT / "python/yanagi").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__")
        if "._" in name or name.endswith((".cli", ".base")):  # The command and Django's backends have no API.
            continue
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                modules[name] = ast.literal_eval(node.value)
    return dict(sorted(modules.items()))


def on_config(config: MkDocsConfig) -> None:
    table = (ROOT / "README.md").read_text().partition("\n## Manual\n")[2]
    sections = [
        {topic: [get_site_path(link[2]) for link in LINK.findall(row)]}
        for topic, row in re.findall(r"^\| (.+?) \|(.*\]\(.*)", table, re.MULTILINE)
    ]
    python_reference = [{module: f"api/python/{module}.md"} for module in list_python_modules()]
    config.nav = [{"Overview": "index.md"}, *sections, {"API": [{"Python": python_reference}, *OTHER_REFERENCES]}]


def on_files(files: Files, config: MkDocsConfig) -> None:
    for source, target in ROOT_PAGES.items():
        files.append(File.generated(config, target, content=(ROOT / source).read_text()))
    for module, names in list_python_modules().items():
        content = f"# {module}\n\n::: {module}\n    options:\n      members: false\n      show_root_heading: false\n"
        for name in names:
            content += f"\n::: {module}.{name}\n"
            if name in PRIVATE_CONSTRUCTORS:
                content += "    options:\n      merge_init_into_class: false\n"
        files.append(File.generated(config, f"api/python/{module}.md", content=content))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Makes links relative to the site. A link to a source file becomes its path."""
    page_path = page.file.src_uri
    source_directory = "" if page_path in ROOT_PAGES.values() else posixpath.dirname(f"docs/{page_path}")

    def convert_link(match: re.Match[str]) -> str:
        image_prefix, label, path, anchor = match.groups("")
        repository_path = posixpath.normpath(posixpath.join(source_directory, path))
        site_path = get_site_path(repository_path)
        if site_path is None:
            return label if repository_path in label else f"{label} (`{repository_path}`)"
        return f"{image_prefix}[{label}]({posixpath.relpath(site_path, posixpath.dirname(page_path) or '.')}{anchor})"

    def convert_code_block(block: str) -> str:
        """Removes rustdoc's attributes and hidden lines."""
        if not block.startswith("```rust"):
            return block
        return re.sub(r"^# .*\n", "", re.sub(r"^```rust.*", "```rust", block), flags=re.MULTILINE)

    return "".join(
        convert_code_block(part) if part.startswith("```") else LINK.sub(convert_link, part)
        for part in CODE_BLOCK.split(markdown)
    )


def on_post_build(config: MkDocsConfig) -> None:
    shutil.copytree(ROOT / "build/docs/api", Path(config.site_dir) / "api", dirs_exist_ok=True)
