//! Answers that cost a request, kept in a key's memo from one reconcile to the next.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::go_json::fingerprint;

const MAX_MEMO_BYTES: usize = 48 << 10;

/// Each answer is filed under a fingerprint of all that it depends on. One that a reconcile does not use is dropped.
pub struct Answers<T> {
    remembered: BTreeMap<String, T>,
    used: RefCell<BTreeMap<String, T>>,
}

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self { remembered: BTreeMap::new(), used: RefCell::default() }
    }
}

impl<T: Clone + Serialize + DeserializeOwned> Answers<T> {
    pub fn from_memo(memo: Option<Value>) -> Self {
        let remembered = memo.and_then(|memo| serde_json::from_value(memo).ok()).unwrap_or_default();
        Self { remembered, used: RefCell::default() }
    }

    /// Answers that do not fit are asked for again by the next reconcile.
    pub fn to_memo(&self) -> Value {
        let mut room = MAX_MEMO_BYTES;
        let mut memo = serde_json::Map::new();
        for (key, answer) in self.used.borrow().iter() {
            let answer = json!(answer);
            if let Some(left) = room.checked_sub(key.len() + answer.to_string().len() + r#""":,"#.len()) {
                room = left;
                memo.insert(key.clone(), answer);
            }
        }
        memo.into()
    }

    pub fn get(&self, inputs: &Value) -> Option<T> {
        let key = fingerprint(inputs);
        let answer = self.remembered.get(&key)?;
        self.used.borrow_mut().insert(key, answer.clone());
        Some(answer.clone())
    }

    pub fn put(&self, inputs: &Value, answer: T) {
        self.used.borrow_mut().insert(fingerprint(inputs), answer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_lasts_while_it_is_used_and_a_large_one_crowds_out_no_other() {
        let first = Answers::default();
        for (question, bytes) in [("kept", 1), ("unused", 1), ("large", MAX_MEMO_BYTES)] {
            first.put(&json!(question), "x".repeat(bytes));
        }
        let second = Answers::<String>::from_memo(Some(first.to_memo()));
        assert_eq!((second.get(&json!("kept")), second.get(&json!("large"))), (Some("x".into()), None));
        assert_eq!(Answers::<String>::from_memo(Some(second.to_memo())).get(&json!("unused")), None);
    }
}
