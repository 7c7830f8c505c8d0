const MENTIONS_ENDING = /commit|end|abort|rollback|prepare/i
const ENDING =
  /(^|;)\s*(commit|end|abort|prepare\s+transaction|rollback(?!(\s+(work|transaction))?\s+to\b))\b/i
/** The statements of a function or a trigger, whose `END` is no commit. */
const BODY = /\b(begin\s+atomic|trigger\b[^;]*\bbegin)\b.*?;\s*end\b/gis

/** Comments and quoted text. Of a comment that can hold others, only its start. */
const NOT_CODE = {
  postgres:
    /--[^\n\r]*|\/\*|"[^"]*"|'[^']*'|(?<![\w$\P{ASCII}])(?:[eE]'[^'\\]*(?:(?:\\.|'')[^'\\]*)*'|(\$(?!\d)[\w\P{ASCII}]*\$).*?\1)/gsu,
  sqlite: /--[^\n]*|\/\*.*?(?:\*\/|$)|"[^"]*"|'[^']*'|`[^`]*`|\[[^\]]*\]/gs,
}

/** Whether any statement in `sql` commits or rolls back the whole transaction. */
export function endsTransaction(sql: string, dialect: keyof typeof NOT_CODE): boolean {
  if (!MENTIONS_ENDING.test(sql)) return false
  const notCode = new RegExp(NOT_CODE[dialect])
  let code = ''
  let at = 0
  for (let found = notCode.exec(sql); found; found = notCode.exec(sql)) {
    code += `${sql.slice(at, found.index)} `
    if (found[0] === '/*') notCode.lastIndex = endOfComment(sql, notCode.lastIndex)
    at = notCode.lastIndex
  }
  return ENDING.test((code + sql.slice(at)).replace(BODY, ' '))
}

function endOfComment(sql: string, from: number): number {
  const marks = /\/\*|\*\//g
  marks.lastIndex = from
  for (let depth = 1; depth > 0; ) {
    const mark = marks.exec(sql)
    if (mark === null) return sql.length
    depth += mark[0] === '/*' ? 1 : -1
  }
  return marks.lastIndex
}
