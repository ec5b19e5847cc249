import { YanagiError } from "../runtime/errors.js";

/** The pool's address points to a read-only server. */
export class NotWriter extends YanagiError {
  override name = "NotWriter";

  constructor() {
    super('the server is read-only, but role is "writer"; pass role: "reader" if this pool only reads');
  }
}

/** A statement failed and its error was caught, so the transaction was rolled back instead of committed. */
export class RolledBack extends YanagiError {
  override name = "RolledBack";

  constructor(cause: unknown) {
    super("the transaction was rolled back, because one of its statements failed", { cause });
  }
}
