// A TypeDoc plugin that names each module by its import path, such as "yanagi/redis".
import { Converter, ReflectionKind } from "typedoc";

export function load(application) {
  application.converter.on(Converter.EVENT_RESOLVE_BEGIN, ({ project }) => {
    for (const module of project.getReflectionsByKind(ReflectionKind.Module)) {
      module.name = module.name.replace(/^(index|entries)/, "yanagi");
    }
  });
}
