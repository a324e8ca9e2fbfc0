//! Draws a call from a tool's schema. Only free text comes from elsewhere.

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value};
use tooltune_chat::{Call, Tool};

use super::{Failure, rejection};

/// The chance that an object has one of its optional properties. More would make a request that nobody types.
const OPTIONAL: f64 = 0.3;
const MOST_DEPTH: usize = 6;
const MOST_ITEMS: u64 = 4;
/// How far above its minimum a number may be, or above 1.
const SPAN: i64 = 40;

/// Gives a parameter's likely texts, from its name and its schema.
pub(super) type Texts<'a> = &'a dyn Fn(&str, &Value) -> Result<Vec<String>, Failure>;

pub(super) struct Draw<'a> {
    pub tool: &'a Tool,
    pub texts: Texts<'a>,
    pub random: &'a mut ChaCha8Rng,
    /// The texts that the example has already, and does not get again.
    pub used: &'a mut Vec<String>,
}

impl Draw<'_> {
    pub fn call(&mut self) -> Result<Call, Failure> {
        Ok(Call { name: self.tool.name().to_owned(), arguments: self.object(self.tool.parameters(), 0)? })
    }

    pub fn text(&mut self, name: &str, schema: &Value) -> Result<String, Failure> {
        let fresh = (self.texts)(name, schema)?
            .into_iter()
            .filter(|text| !self.used.contains(text))
            .choose(self.random);
        let text = fresh
            .ok_or_else(|| rejection("no_values", format!("the teacher has too few values for `{name}`")))?;
        self.used.push(text.clone());
        Ok(text)
    }

    fn object(&mut self, schema: &Value, depth: usize) -> Result<Map<String, Value>, Failure> {
        let is_required =
            |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
        let properties = || schema["properties"].as_object().into_iter().flatten();
        let optional =
            properties().map(|(name, _)| name).filter(|name| !is_required(name)).choose(self.random);
        let optional = optional.filter(|_| self.random.random_bool(OPTIONAL));
        let drawn = properties().filter(|(name, _)| is_required(name) || optional == Some(name));
        drawn.map(|(name, schema)| Ok((name.clone(), self.value(name, schema, depth + 1)?))).collect()
    }

    fn value(&mut self, name: &str, schema: &Value, depth: usize) -> Result<Value, Failure> {
        let listed =
            |key| Vec::from_iter(schema[key].as_array().into_iter().flatten().filter(|one| !is_null(one)));
        if depth > MOST_DEPTH {
            return Err(rejection("no_values", format!("`{name}` is nested too deeply to be said")).into());
        } else if let Some(&choice) = [listed("enum"), listed("examples")].concat().choose(self.random) {
            return Ok(choice.clone());
        } else if let Some(choice) = listed("anyOf").choose(self.random) {
            return self.value(name, choice, depth + 1);
        }
        let kind = listed("type").first().copied().unwrap_or(&schema["type"]).as_str().unwrap_or("string");
        Ok(match (kind.split(", ").next().unwrap_or(kind), schema["format"].as_str()) {
            // Nobody asks for the default.
            ("boolean", _) => (schema["default"] != true).into(),
            ("integer" | "number", _) => self.number(schema).into(),
            ("object", _) => self.object(schema, depth)?.into(),
            ("array", _) => {
                let fewest = schema["minItems"].as_u64().unwrap_or(1).clamp(1, MOST_ITEMS);
                let most = schema["maxItems"].as_u64().unwrap_or(MOST_ITEMS).clamp(fewest, fewest + 1);
                let items = 0..self.random.random_range(fewest..=most);
                items.map(|_| self.value(name, &schema["items"], depth + 1)).collect::<Result<_, _>>()?
            }
            (_, Some("date")) => {
                let [year, month, day] =
                    [2020..2031, 1..13, 1..29].map(|range| self.random.random_range(range));
                format!("{year}-{month:02}-{day:02}").into()
            }
            _ => self.text(name, schema)?.into(),
        })
    }

    fn number(&mut self, schema: &Value) -> i64 {
        let bound = |key| schema[key].as_f64();
        let least =
            bound("minimum").map(f64::ceil).or(bound("exclusiveMinimum").map(|limit| limit.floor() + 1.0));
        let most =
            bound("maximum").map(f64::floor).or(bound("exclusiveMaximum").map(|limit| limit.ceil() - 1.0));
        let most = most.map_or(i64::MAX, |most| most as i64);
        let least = least.map_or(1, |least| least as i64).max(-SPAN).min(most);
        self.random.random_range(least..=most.min(least.saturating_add(SPAN)))
    }
}

fn is_null(choice: &Value) -> bool {
    choice.is_null() || choice == "null" || choice["type"] == "null"
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rand::SeedableRng;
    use serde_json::json;

    use super::{ChaCha8Rng, Draw, Tool};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_drawn_call_fits_its_schema(seed: u64, least in -99..99, span in 1..99, items in 1..4) {
            let item = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": ["null", "integer"], "minimum": least, "exclusiveMaximum": least + span}}});
            let properties = json!({
                "list": {"type": "array", "minItems": items, "maxItems": items, "items": item},
                "either": {"anyOf": [{"type": "null"}, {"enum": ["a", "b"]}, {"type": "boolean"}]},
                "day": {"type": "string", "format": "date"},
                "name": {"type": "string"},
            });
            let schema = json!({"type": "object", "required": ["list", "name"], "properties": properties});
            let tool = Tool::from_json(&json!({"name": "f", "parameters": schema})).unwrap();
            let (random, texts) = (&mut ChaCha8Rng::seed_from_u64(seed), &|_: &str, _: &_| Ok(vec!["x".to_owned()]));
            let call = Draw { tool: &tool, texts, random, used: &mut Vec::new() }.call().ok().unwrap();
            prop_assert_eq!(tooltune_data::call_problem(&call, &[tool]), None);
        }
    }
}
