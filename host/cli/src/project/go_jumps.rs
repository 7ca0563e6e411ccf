//! Shortens the jumps in Go's code.
//!
//! So that a goroutine can resume anywhere, Go begins each function with a dispatcher: a loop around a table of its
//! blocks, indexed by a local. Every jump sets that local and goes round the loop, which costs an indirect branch and an
//! epoch check. A jump forwards can go straight to the block that the table names, and so can the function's start.

use anyhow::Result;
use wasm_encoder::{CodeSection, Encode, Instruction, Module, RawSection};
use wasmparser::{BinaryReader, BlockType, CodeSectionReader, FunctionBody, Operator, Parser, Payload};

const BLOCK_OPCODE: u8 = 0x02;
const EMPTY_BLOCK: Operator = Operator::Block { blockty: BlockType::Empty };
const EMPTY_LOOP: Operator = Operator::Loop { blockty: BlockType::Empty };

pub(super) fn shorten(wasm: &[u8]) -> Result<Vec<u8>> {
    let mut module = Module::new();
    for payload in Parser::new(0).parse_all(wasm) {
        let payload = payload?;
        let Some((id, range)) = payload.as_section() else { continue };
        if matches!(payload, Payload::CodeSectionStart { .. }) {
            let mut code = CodeSection::new();
            for body in CodeSectionReader::new(BinaryReader::new(&wasm[range], 0))? {
                code.raw(&shorten_function(&body?)?);
            }
            module.section(&code);
        } else {
            module.section(&RawSection { id, data: &wasm[range] });
        }
    }
    Ok(module.finish())
}

/// A block or a loop: how many enclose it, and the index of its instruction.
type Label = (usize, usize);

struct Dispatcher {
    head: Label,
    local: u32,
    targets: Vec<Label>,
    /// Where the loop's opcode is in the new code. None once a jump still goes there.
    unused_loop: Option<usize>,
}

fn shorten_function(body: &FunctionBody) -> Result<Vec<u8>> {
    let (bytes, start) = (body.as_bytes(), body.range().start);
    let operators = body.get_operators_reader()?.into_iter_with_offsets().collect::<Result<Vec<_>, _>>()?;
    let (operators, mut offsets): (Vec<_>, Vec<_>) = operators.into_iter().map(|(it, at)| (it, at - start)).unzip();
    offsets.push(bytes.len());

    let mut code = bytes[..offsets[0]].to_vec();
    let mut open: Vec<Label> = Vec::new();
    let mut dispatcher: Option<Dispatcher> = None;
    for (index, operator) in operators.iter().enumerate() {
        let label = |depth: u32| open.iter().rev().nth(depth as usize).copied();
        if dispatcher.is_none()
            && let [Operator::LocalGet { local_index: local }, Operator::BrTable { targets }, ..] = &operators[index..]
        {
            let blocks = operators[..index].iter().rev().take_while(|it| **it == EMPTY_BLOCK).count();
            let depths = targets.targets().collect::<Result<Vec<_>, _>>()?;
            let head = label(blocks as u32).filter(|(_, at)| at + blocks + 1 == index && operators[*at] == EMPTY_LOOP);
            if let Some(head) = head
                && depths.iter().chain([&targets.default()]).all(|depth| (*depth as usize) < blocks)
            {
                let first = depths.first().copied().unwrap_or(targets.default());
                for instruction in [Instruction::LocalGet(*local), Instruction::I32Eqz, Instruction::BrIf(first)] {
                    instruction.encode(&mut code);
                }
                let targets = depths.into_iter().filter_map(label).collect();
                dispatcher = Some(Dispatcher { head, local: *local, targets, unused_loop: Some(offsets[head.1]) });
            }
        }
        if let Some(dispatcher) = &mut dispatcher {
            let is_to_head = |depth: u32| label(depth) == Some(dispatcher.head);
            if let [
                ..,
                Operator::I32Const { value },
                Operator::LocalSet { local_index },
                Operator::Br { relative_depth },
            ] = &operators[..=index]
                && is_to_head(*relative_depth)
                && *local_index == dispatcher.local
                && let Some(target) = dispatcher.targets.get(value.cast_unsigned() as usize)
                && open.get(target.0) == Some(target)
            {
                Instruction::Br((open.len() - 1 - target.0) as u32).encode(&mut code);
                continue;
            }
            let may_go_round = match operator {
                Operator::Br { relative_depth } | Operator::BrIf { relative_depth } => is_to_head(*relative_depth),
                Operator::BrTable { targets } => targets.targets().flatten().chain([targets.default()]).any(is_to_head),
                _ => false,
            };
            dispatcher.unused_loop.take_if(|_| may_go_round);
        }
        match operator {
            Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } => open.push((open.len(), index)),
            Operator::End => drop(open.pop()),
            _ => {}
        }
        code.extend(&bytes[offsets[index]..offsets[index + 1]]);
    }
    if let Some(at) = dispatcher.and_then(|dispatcher| dispatcher.unused_loop) {
        code[at] = BLOCK_OPCODE;
    }
    Ok(code)
}

#[cfg(test)]
mod tests {
    use wasm_encoder::BlockType::Empty;
    use wasm_encoder::Function;
    use wasm_encoder::Instruction::*;

    use super::*;

    fn function(parts: &[&[Instruction]]) -> Vec<u8> {
        let mut function = Function::new([]);
        for instruction in parts.concat() {
            function.instruction(&instruction);
        }
        function.into_raw_body()
    }

    fn shortened(parts: &[&[Instruction]]) -> Vec<u8> {
        shorten_function(&FunctionBody::new(BinaryReader::new(&function(parts), 0))).unwrap()
    }

    fn jump(local: u32, block: i32, depth: u32) -> [Instruction<'static>; 3] {
        [I32Const(block), LocalSet(local), Br(depth)]
    }

    const BLOCKS: &[Instruction] = &[Block(Empty), Block(Empty), Block(Empty)];
    const START: &[Instruction] = &[LocalGet(0), I32Eqz, BrIf(0)];

    fn table() -> [Instruction<'static>; 3] {
        [LocalGet(0), BrTable([0, 1, 1, 2][..].into(), 2), End]
    }

    #[test]
    fn a_jump_forwards_goes_straight_to_its_block_and_a_loop_that_none_needs_goes() {
        let body = |[first, second]: [u32; 2]| {
            [&[If(Empty)][..], &jump(0, 2, first), &[End], &jump(0, 3, second), &[End, End, End, End]].concat()
        };
        assert_eq!(
            shortened(&[&[Loop(Empty)], BLOCKS, &table(), &body([3, 2])]),
            function(&[&[Block(Empty)], BLOCKS, START, &table(), &body([1, 1])])
        );
    }

    #[test]
    fn any_other_jump_still_goes_round_the_loop() {
        for other in [jump(0, 0, 2), jump(1, 3, 2), jump(0, 9, 2), [I32Const(3), LocalSet(0), BrIf(2)]] {
            let rest = [End, End, End, End];
            assert_eq!(
                shortened(&[&[Loop(Empty)], BLOCKS, &table(), &other, &rest]),
                function(&[&[Loop(Empty)], BLOCKS, START, &table(), &other, &rest])
            );
        }
    }

    #[test]
    fn a_loop_that_does_more_than_dispatch_is_left_alone() {
        let parts = [&[Loop(Empty), Call(1)], BLOCKS, &table(), &jump(0, 3, 2), &[End, End, End, End]];
        assert_eq!(shortened(&parts), function(&parts));
    }
}
