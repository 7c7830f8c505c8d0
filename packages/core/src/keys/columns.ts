type Column = Uint8Array | Int32Array | Float64Array

/** A longer copy of an array that holds a value for each slot. */
export function grown<Values extends Column>(column: Values, length: number): Values {
  const longer = new (column.constructor as new (length: number) => Values)(length)
  longer.set(column)
  return longer
}
