//! Components that no compiler would write, put together byte by byte.

use crate::support::guest;

const CORE_MODULE: u8 = 1;
const CORE_INSTANCE: u8 = 2;
const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

fn number(value: usize) -> Vec<u8> {
    (0..5).map(|index| (value >> (7 * index)) as u8 & 0x7f | if index < 4 { 0x80 } else { 0 }).collect()
}

fn sized(body: &[u8]) -> Vec<u8> {
    [&number(body.len()), body].concat()
}

fn section(id: u8, body: &[u8]) -> Vec<u8> {
    [&[id][..], &sized(body)].concat()
}

fn core_module(sections: &[Vec<u8>]) -> Vec<u8> {
    section(CORE_MODULE, &[b"\0asm\x01\0\0\0", &sections.concat()[..]].concat())
}

fn count_core_modules(component: &[u8]) -> usize {
    let (mut rest, mut count) = (&component[EMPTY_COMPONENT.len()..], 0);
    while let [id, after @ ..] = rest {
        let digits = after.iter().position(|byte| *byte < 0x80).unwrap() + 1;
        let length = after[..digits].iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
        (rest, count) = (&after[digits + length..], count + usize::from(*id == CORE_MODULE));
    }
    count
}

/// The rogue, with a further instance that grows a table for ever as it starts.
pub fn growing_a_table() -> Vec<u8> {
    // loop { table.grow(null, 65536) }
    let grow = b"\x00\x03\x40\xd0\x70\x41\x80\x80\x04\xfc\x0f\x00\x1a\x0c\x00\x0b\x0b";
    rogue_beside(core_module(&[
        section(1, b"\x01\x60\x00\x00"),
        section(3, b"\x01\x00"),
        section(4, b"\x01\x70\x00\x00"),
        section(8, b"\x00"),
        section(10, &[&[1][..], &sized(grow)].concat()),
    ]))
}

pub fn with_a_second_memory() -> Vec<u8> {
    rogue_beside(core_module(&[section(5, b"\x01\x00\x01")]))
}

fn rogue_beside(module: Vec<u8>) -> Vec<u8> {
    let rogue = std::fs::read(guest("rogue")).unwrap();
    let instance = section(CORE_INSTANCE, &[&[1, 0][..], &number(count_core_modules(&rogue)), &[0]].concat());
    [rogue, module, instance].concat()
}

/// It exports nothing. Each function is `if (x) x = x * x + 1`, so many times.
pub fn with_functions(functions: usize, branches: usize) -> Vec<u8> {
    let steps = b"\x20\x00\x04\x40\x20\x00\x20\x00\x6c\x41\x01\x6a\x21\x00\x0b".repeat(branches);
    let body = sized(&[&[0][..], &steps, b"\x20\x00\x0b"].concat());
    let module = core_module(&[
        section(1, b"\x01\x60\x01\x7f\x01\x7f"),
        section(3, &[number(functions), vec![0; functions]].concat()),
        section(10, &[number(functions), body.repeat(functions)].concat()),
    ]);
    [EMPTY_COMPONENT, &module].concat()
}
