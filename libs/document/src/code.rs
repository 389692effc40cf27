//! Tells code from prose and verse, which are indented and preformatted too.

/// Whether at least half of the lines could only be code.
pub(crate) fn is_code(text: &str) -> bool {
    let lines = || text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let count = lines().filter(|line| is_statement(line)).count();
    count > 0 && 2 * count >= lines().count()
}

fn is_statement(line: &str) -> bool {
    let calls = |(at, _): (usize, _)| {
        line[..at].ends_with(|c: char| c.is_ascii_lowercase() || c == '!') && !line[at..].starts_with("(s)")
    };
    let has_call = line.ends_with([')', ';', ':']) && line.match_indices('(').any(calls);
    let has_operator = [" == ", " => ", " += ", " := ", "::"].iter().any(|operator| line.contains(operator));
    ["$ ", ">>> ", "#include", "#!/", "// "].iter().any(|start| line.starts_with(start))
        || line.ends_with('{')
        || line.starts_with('}')
        || (line.ends_with(';') && line.contains(" = "))
        || (!line.ends_with(['.', '?', '!']) && (has_call || has_operator))
}
