"""Running a build, unless its output is up to date."""

from dataclasses import dataclass, replace

from shaderloom.build.cache import Cache, code_key, key_of
from shaderloom.build.compiler import find_compiler
from shaderloom.build.executorch.folders import Folders
from shaderloom.build.executorch.options import Options
from shaderloom.build.executorch.placing import fingerprint, holding
from shaderloom.build.executorch.revisions import refuse_early_checkout
from shaderloom.build.progress import Report, reporter
from shaderloom.core.errors import ArgumentError


@dataclass(frozen=True)
class Generated:
    shaders: int
    compiled: int
    """How many sources went to the compiler. The cache had the rest."""
    warnings: list[str]


class _ForgetfulCache(Cache):
    def get(self, kind: str, key: str) -> None:
        return None


def generate(options: Options, progress: bool | Report | None = None) -> Generated:
    """Write the shaders, `spv.cpp` and a library to `options.out`. This runs the templates."""
    if options.jobs is not None and options.jobs < 1:
        raise ArgumentError(f"The number of jobs must be at least 1, not {options.jobs}.")
    out = options.out.absolute()
    cache = (_ForgetfulCache if options.force else Cache)(
        options.cache and options.cache.absolute()
    )
    inputs = [folder.resolve() for folder in options.inputs]
    if out.resolve() in inputs:
        raise ArgumentError(f"{out} is an input too, and outputs would overwrite its templates.")
    refuse_early_checkout(options.inputs)
    compiler = find_compiler(options.compiler)
    if not compiler.is_glslc:
        raise ArgumentError(f"This format is compiled by glslc, and {compiler.path} is glslang.")
    own = [out, cache.root, *filter(None, [options.cache])]
    folders = Folders(options.inputs, [folder for folder in own if folder.resolve() not in inputs])
    settings = replace(options, cache=None, compiler=None, force=False, jobs=None)
    key = key_of(code_key(), compiler.identity, folders.key, str(out), repr(settings))

    def up_to_date() -> Generated | None:
        entry = cache.get("built", key)
        if entry and entry["fingerprint"] == fingerprint(out):
            return Generated(entry["shaders"], 0, entry["warnings"])
        return None

    if result := up_to_date():
        return result
    # Imported late, to keep a build with nothing to do quick.
    from shaderloom.build.executorch.pipeline import build

    with holding(out), reporter(progress) as report:
        if result := up_to_date():
            return result
        shaders, compiled, warnings, is_pure = build(folders, options, compiler, cache, report)
        if is_pure and (state := fingerprint(out)):
            cache.put(
                "built", key, {"fingerprint": state, "shaders": shaders, "warnings": warnings}
            )
    return Generated(shaders, compiled, warnings)
