// Makes each export of a WebAssembly module atomic with respect to stack overflow.
//
// An engine throws on stack overflow from whichever function it is entering, and Rust code cannot unwind. An
// overflow inside an export therefore leaks shadow stack, leaves locks and borrow flags set, and may leave the
// allocator or a linked list half updated. So each export first checks that the stack has space for its deepest
// call chain: it either throws before it changes any state, or runs to completion.

import binaryen from "binaryen";

/** The most results that a function type may have. Space for them makes a stack frame of 8 kB. */
const MAX_RESULT_COUNT = 1000;
/** The frames that cover any call chain in Rust code. The deepest measured is 11 kB, in JavaScriptCore. */
const RUST_FRAME_COUNT = 4;
/** The frames that cover an export that calls little more than the allocator. */
const SHALLOW_FRAME_COUNT = 1;
/** The frames that cover a call chain in JavaScript. V8 needs 40 KiB to compile a function on its first call. */
const JAVASCRIPT_FRAME_COUNT = 7;

const CHECK_FUNCTION = "check_stack";
const { i32, i64, none, Features } = binaryen;
const FEATURES =
  Features.BulkMemory |
  Features.BulkMemoryOpt |
  Features.Multivalue |
  Features.MutableGlobals |
  Features.NontrappingFPToInt |
  Features.ReferenceTypes |
  Features.SignExt;

/** Matches the fast path, field reads, and the helpers that the glue calls around other exports and from within imports. */
const isShallow = (name) =>
  /^__(wbindgen|externref)_|_on_fast_path$|^executionmachine_(poll|isWaiting)|^lru_(poll|getSlot|getFence)/.test(
    name,
  );

/**
 * Adds `check_stack(frameCount)`, which recurses through that many large frames. The frame is large because of
 * a call that never runs, so a check takes a few instructions. The function is too long for engines to inline.
 */
function addCheckFunction(module) {
  const frameCount = () => module.local.get(0, i32);
  const resultType = binaryen.createType(Array(MAX_RESULT_COUNT).fill(i64));
  // With a maximum size of zero, V8 would prove that the call traps and drop its frame.
  module.addTable(CHECK_FUNCTION, 0, 1);
  const neverCalled = module.drop(module.call_indirect(CHECK_FUNCTION, frameCount(), [], none, resultType));
  const recurse = module.call(CHECK_FUNCTION, [module.i32.sub(frameCount(), module.i32.const(1))], none);
  const body = module.if(
    module.i32.gt_u(frameCount(), module.i32.const(1)),
    recurse,
    module.if(module.i32.eqz(frameCount()), neverCalled),
  );
  module.addFunction(CHECK_FUNCTION, i32, none, [], body);
}

const callCheckFunction = (module, frameCount) =>
  module.call(CHECK_FUNCTION, [module.i32.const(frameCount)], none);

/** Replaces an export with a wrapper, so that calls from inside the module are not checked again. */
function wrapExport(module, { name, value: target }, newName, frameCount) {
  const { params, results } = binaryen.getFunctionInfo(module.getFunction(target));
  const operands = binaryen.expandType(params).map((type, index) => module.local.get(index, type));
  const statements = [callCheckFunction(module, frameCount), module.call(target, operands, results)];
  module.addFunction(`checked_${name}`, params, results, [], module.block(null, statements, results));
  module.removeExport(name);
  module.addFunctionExport(`checked_${name}`, newName);
}

/**
 * Returns the module in `bytes` with a stack check in each export, which is renamed according to `shortNames`.
 * It also exports `reserve_stack()`, which throws unless JavaScript code has space to run and to call any export.
 */
export function addStackChecks(bytes, shortNames) {
  const module = binaryen.readBinary(bytes);
  module.setFeatures(FEATURES);
  // The runtime calls `reserve_stack` before every export that reaches the gate, whose handler catches an overflow.
  const callsJavaScript = WebAssembly.Module.imports(new WebAssembly.Module(bytes)).some(
    ({ name }) => !/^__wbindgen_init_externref_table$|^__wbg_call_gate_/.test(name),
  );
  const exportFrameCount = RUST_FRAME_COUNT + (callsJavaScript ? JAVASCRIPT_FRAME_COUNT : 0);
  const functionExports = Array.from({ length: module.getNumExports() }, (_, index) =>
    binaryen.getExportInfo(module.getExportByIndex(index)),
  ).filter(({ kind }) => kind === binaryen.ExternalFunction);

  addCheckFunction(module);
  for (const functionExport of functionExports)
    wrapExport(
      module,
      functionExport,
      shortNames.get(functionExport.name),
      isShallow(functionExport.name) ? SHALLOW_FRAME_COUNT : exportFrameCount,
    );
  // The extra frame is for the runtime's own JavaScript frames.
  const reserveBody = callCheckFunction(module, Math.max(exportFrameCount, JAVASCRIPT_FRAME_COUNT) + 1);
  module.addFunction("reserve_stack", none, none, [], reserveBody);
  module.addFunctionExport("reserve_stack", "reserve_stack");

  if (!module.validate()) throw new Error("the module is invalid after adding stack checks");
  binaryen.setGenerateStackIR(true);
  binaryen.setOptimizeStackIR(true);
  return module.emitBinary();
}
