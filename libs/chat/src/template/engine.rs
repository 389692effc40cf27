//! Runs a template on minijinja, and closes the gaps in what its fuel pays for.
//!
//! The engine has no hooks for these, so some of its instructions are rerouted through filters of ours.

use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, Token};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Tuple, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

/// Compiling an expression takes time quadratic in its length.
const MAX_TOKENS_IN_TAG: usize = 4096;
const MAX_DEPTH: usize = 64;

pub(crate) fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.into())
}

pub(crate) fn run(mut environment: Environment<'static>, source: &str, context: Value) -> Result<String, Error> {
    environment.add_filter("__add", add);
    environment.add_filter("__assign", assign);
    environment.add_filter("__weigh", |state: &mut State, value: Value| weigh(state, &value, None, 0).map(|()| value));
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
    let mut length = 0;
    for (token, _) in machinery::tokenize(source, false, syntax.clone()).map_while(Result::ok) {
        length = if matches!(token, Token::VariableStart | Token::BlockStart) { 0 } else { length + 1 };
        if length > MAX_TOKENS_IN_TAG {
            return Err(invalid(format!("a tag has more than {MAX_TOKENS_IN_TAG} tokens")));
        }
    }
    let mut generator = CodeGenerator::new("template", source);
    generator.compile_stmt(&machinery::parse(source, "template", syntax)?);
    let (mut instructions, blocks) = generator.finish();
    reroute(&mut instructions);
    let mut text = String::new();
    let mut output = machinery::make_string_output(&mut text);
    machinery::eval(&environment, &instructions, context, &blocks, &mut output, AutoEscape::None)?;
    Ok(text)
}

/// No instruction moves, so the jumps stay right. The replacements go after the end, and jump back.
fn reroute(instructions: &mut Instructions) {
    use Instruction::{Add, Jump, Mul, SetAttr, StoreLocal, UnpackList};
    let filter = |name, operands| Instruction::ApplyFilter(name, Some(operands), !0);
    let end = instructions.add(Jump(u32::MAX));
    for at in 0..end {
        let steps = match instructions.get(at) {
            Some(Add) => vec![filter("__add", 2)],
            Some(Mul) => vec![Mul, filter("__weigh", 1)],
            Some(&StoreLocal(name)) => vec![filter("__weigh", 1), StoreLocal(name)],
            Some(&SetAttr(name)) => vec![filter("__assign", 2), UnpackList(2), SetAttr(name)],
            _ => continue,
        };
        let line = instructions.get_line(at).unwrap_or(0) as u16;
        let count = steps.len() as u32;
        for step in steps {
            instructions.add_with_line(step, line);
        }
        let start = instructions.add(Jump(at + 1)) - count;
        if let Some(instruction) = instructions.get_mut(at) {
            *instruction = Jump(start);
        }
    }
}

/// `+`. The engine's own joins lists lazily and for free, so 40 doublings would take all the memory there is.
fn add(state: &mut State, left: &Value, right: &Value) -> Result<Value, Error> {
    let is_list = |value: &Value| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
    if let (Some(left), Some(right)) = (left.as_str(), right.as_str()) {
        Ok([left, right].concat().into())
    } else if is_list(left) && is_list(right) {
        let mut items = Vec::new();
        for item in left.try_iter()?.chain(right.try_iter()?) {
            // The result is paid for when it is returned. This only has to stop one that never would be.
            state.consume_fuel(u64::from(items.len() % 8 == 0))?;
            items.push(item);
        }
        Ok(if left.is_tuple() { Tuple::from(items).into() } else { items.into() })
    } else if let (Some(a), Some(b), true) = (left.as_i64(), right.as_i64(), left.is_integer() && right.is_integer()) {
        Ok((i128::from(a) + i128::from(b)).into())
    } else {
        state.env().compile_expression("a + b")?.eval(Value::from_pairs([("a", left.clone()), ("b", right.clone())]))
    }
}

/// Comes before `{% set namespace.name = value %}`. Printing or comparing a cycle would overflow any stack.
fn assign(state: &mut State, value: Value, namespace: Value) -> Result<Vec<Value>, Error> {
    weigh(state, &value, Some(&namespace), 0)?;
    Ok(vec![namespace, value])
}

/// Pays for a value as if none of its parts were shared, since that is what printing or comparing it costs.
fn weigh(state: &State, value: &Value, owner: Option<&Value>, depth: usize) -> Result<(), Error> {
    if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
        return state.consume_fuel(value.as_str().map_or(0, str::len) as u64 / 256);
    } else if depth > MAX_DEPTH || owner.is_some_and(|owner| minijinja::tests::is_sameas(value, owner)) {
        return Err(invalid("a value met the recursion limit"));
    }
    for (index, item) in value.try_iter().into_iter().flatten().enumerate() {
        state.consume_fuel(u64::from(index % 8 == 0))?;
        if value.kind() == ValueKind::Map {
            weigh(state, &value.get_item(&item)?, owner, depth + 1)?;
        }
        weigh(state, &item, owner, depth + 1)?;
    }
    Ok(())
}
