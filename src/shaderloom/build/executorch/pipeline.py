"""A build that has something to do, from the sources to the output folder."""

from typing import NamedTuple

from shaderloom.build import validation
from shaderloom.build.cache import Cache
from shaderloom.build.compiler import Compiler
from shaderloom.build.executorch.compiling import Compilation, Shader, module_of
from shaderloom.build.executorch.cpp import write_cpp
from shaderloom.build.executorch.folders import Folders
from shaderloom.build.executorch.lines import LineError
from shaderloom.build.executorch.notices import Notices
from shaderloom.build.executorch.options import Options
from shaderloom.build.executorch.outputs import Renderer, find_targets
from shaderloom.build.executorch.placing import place
from shaderloom.build.executorch.registration import Registration, records_of, register
from shaderloom.build.executorch.revisions import UNSUPPORTED
from shaderloom.build.problems import Problems
from shaderloom.build.progress import Report
from shaderloom.core.errors import BuildError
from shaderloom.registry.manifest import Manifest, write_manifest


class Outcome(NamedTuple):
    shaders: int
    compiled: int
    warnings: list[str]
    is_pure: bool
    """Whether the same sources are sure to give the same output."""


def build(
    folders: Folders, options: Options, compiler: Compiler, cache: Cache, progress: Report
) -> Outcome:
    problems, notices = Problems(), Notices()
    targets = find_targets(folders, notices)
    renderer = Renderer(targets, options, problems, notices)
    if renderer.old_types:
        problems.note = f"These sources look like those of 0.6 or earlier. {UNSUPPORTED}."
    texts = [renderer.render(target) for target in targets if not target.is_shader]
    # Every shader that includes a broken header would only repeat its error.
    problems.raise_any()
    headers = {header.target.file_name: header for header in texts if header}

    wanted = [target for target in targets if target.is_shader]
    compilation = Compilation(options, compiler, cache, headers, problems, notices, progress)
    shaders = compilation.shaders(filter(None, map(renderer.render, wanted)), len(wanted))
    registrations = _registrations(shaders, problems, notices)

    out = options.out.absolute()
    manifest = write_manifest(records_of(registrations))
    if options.validate:
        validation.validate(Manifest(out, manifest), cache, options.jobs)
    modules = {shader.digest: module_of(cache, shader.digest) for shader in shaders}
    files = {name: header.text.encode() for name, header in headers.items()}
    for shader in shaders:
        target = shader.rendered.target
        files[target.file_name] = shader.rendered.text.encode()
        files[f"{target.output.name}.spv"] = modules[shader.digest]
    files["spv.cpp"] = write_cpp(registrations, modules, folders.arity)
    place(out, files, manifest, cache)
    return Outcome(len(shaders), compilation.compiled, notices.lines(), renderer.is_pure)


def _registrations(
    shaders: list[Shader], problems: Problems, notices: Notices
) -> list[Registration]:
    registrations = []
    for shader in shaders:
        try:
            registrations.append(register(shader, notices))
        except (LineError, BuildError) as error:
            target = shader.rendered.target
            line = error.line if isinstance(error, LineError) else None
            problems.add(str(error), target.source.path, line, [target.name])
    problems.raise_any()
    return registrations
