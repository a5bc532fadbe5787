"""From the input folders to the text of every shader and header."""

import functools
import re
from dataclasses import dataclass
from typing import Any

from shaderloom.build.executorch.folders import File, Folders
from shaderloom.build.executorch.lines import LineError
from shaderloom.build.executorch.notices import Notices
from shaderloom.build.executorch.options import Options
from shaderloom.build.executorch.revisions import has_old_types
from shaderloom.build.executorch.template import Rendering, Template
from shaderloom.build.problems import Problems
from shaderloom.core.errors import BuildError, SourceError, did_you_mean
from shaderloom.registry.manifest import MANIFEST_NAME
from shaderloom.variants.executorch import Output, read_descriptions

_SHADER_NAME = re.compile(r"[A-Za-z_][\w.]{0,199}", re.ASCII)
_HEADER_NAME = re.compile(r"\w[\w.+ -]{0,199}")
_INT16 = "#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require"


@dataclass(frozen=True)
class Target:
    """An output and the source that it is rendered from."""

    output: Output
    source: File

    @property
    def is_shader(self) -> bool:
        return self.source.extension == "glsl"

    @property
    def file_name(self) -> str:
        return f"{self.output.name}.{self.source.extension}"

    @property
    def name(self) -> str:
        """What a shader is registered as."""
        return self.output.name.replace(".", "_")


@dataclass(frozen=True)
class Rendered:
    target: Target
    rendering: Rendering
    text: str
    vulkan: tuple[int, int]

    def excerpt(self, line: int) -> str:
        return "".join(self.text.split("\n")[line - 1 : line])


def find_targets(folders: Folders, notices: Notices) -> list[Target]:
    sources: dict[str, dict[str, File]] = {}
    for file in folders.sources:
        earlier = sources.setdefault(file.stem, {}).get(file.extension)
        if earlier and earlier.folder == file.folder:
            raise SourceError(f"{earlier.path} has the same stem and extension.", file.path)
        if earlier:
            notices.add(f"this replaces {earlier.path}.", file.path)
        sources[file.stem][file.extension] = file

    targets = []
    texts = {file.path: file.text() for file in folders.variant_files}
    for stem, place, outputs in read_descriptions(texts):
        if files := sources.get(stem):
            source = files.pop("glsl" if "glsl" in files else min(files))
            targets += [Target(output, source) for output in outputs]
        elif outputs:
            raise place.error(f"there is no template {stem}.glsl.{did_you_mean(stem, sources)}")
    for stem, files in sources.items():
        targets += [Target(Output(stem, stem, {}, {}, f.path), f) for f in files.values()]
    _check_names(targets)
    return targets


def _check_names(targets: list[Target]) -> None:
    """Names become file names and C++ identifiers."""
    taken: dict[str, Output] = {}
    for target in targets:
        output = target.output
        name = target.name if target.is_shader else target.file_name
        pattern = _SHADER_NAME if target.is_shader else _HEADER_NAME
        if not pattern.fullmatch(output.name) or name in ("spv.cpp", MANIFEST_NAME):
            raise SourceError(
                f"{output.name[:300]!r} cannot name an output. Use up to 200 letters, digits and "
                "underscores, and start with a letter.",
                output.path,
                output.line,
            )
        if (first := taken.setdefault(name, output)) is not output:
            place = f"{first.path}:{first.line}" if first.line else first.path
            message = f"the name '{name}' is repeated: it also comes from {place}."
            raise SourceError(message, output.path, output.line)


class Renderer:
    def __init__(
        self, targets: list[Target], options: Options, problems: Problems, notices: Notices
    ) -> None:
        self._options = options
        self._problems = problems
        self._notices = notices
        self._templates: dict[File, Template | LineError] = {}
        self.old_types = has_old_types(
            [target.output.axes.get("DTYPE") for target in targets],
            {target.source.content for target in targets},
        )

    @property
    def is_pure(self) -> bool:
        return all(isinstance(t, Template) and t.is_pure for t in self._templates.values())

    def render(self, target: Target) -> Rendered | None:
        """Return the text, or else report a problem."""
        output = target.output
        parameters = {**self._options.env, **output.parameters}
        if self._options.auto_use_mediump and parameters.get("PRECISION", "highp") == "highp":
            dtypes = [value for name, value in parameters.items() if name.endswith("DTYPE")]
            if dtypes and all(dtype == "half" for dtype in dtypes):
                parameters["PRECISION"] = "mediump"
        try:
            vulkan, subgroup_size = _settings(parameters)
            rendering = self._template(target.source).render(parameters, self.old_types)
            if subgroup_size > 0:
                directive = f"// REQUIRED_SUBGROUP_SIZE = {subgroup_size}\n"
                rendering.pieces.insert(0, (None, 0, directive))
            text = rendering.getvalue().encode(errors="replace").decode()
            return Rendered(target, rendering, text, vulkan)
        except LineError as error:
            lines = target.source.text().split("\n")
            excerpt = lines[error.line - 1] if error.line else ""
            self._problems.add(str(error), target.source.path, error.line, [output.name], excerpt)
        except BuildError as error:
            self._problems.add(str(error), output.path, output.line, [output.name])
        return None

    def _template(self, source: File) -> Template:
        if source not in self._templates:
            text = source.text()
            if self._options.replace_u16vecn and "codegen-nosub" not in text:
                text = text.replace(_INT16, "").replace("u16vec", "ivec").replace("uint16_t", "int")
            try:
                self._templates[source] = Template(text, functools.partial(self._warn, source))
            except LineError as error:
                self._templates[source] = error
        template = self._templates[source]
        if isinstance(template, LineError):
            raise template.with_traceback(None)
        return template

    def _warn(self, source: File, message: str, line: int | None) -> None:
        self._notices.add(message, source.path, line)


def _settings(parameters: dict[str, Any]) -> tuple[tuple[int, int], int]:
    version = str(parameters.get("VK_VERSION", "1.1"))
    if not re.fullmatch(r"[1-9]\.[0-9]", version):
        raise BuildError(f"VK_VERSION must be a version such as 1.1 or 1.3, not {version!r}.")
    size = parameters.get("SUBGROUP_SIZE")
    try:
        return (int(version[0]), int(version[2])), 0 if size is None else int(size)
    except (ValueError, TypeError, OverflowError):
        raise BuildError(f"SUBGROUP_SIZE must be an integer, not {size!r}.") from None
