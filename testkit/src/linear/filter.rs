//! Linear's filters. Any key that is not a comparator is a field to look into.

use serde_json::Value;

use super::World;

pub fn matches(world: &World, value: &Value, filter: &Value) -> bool {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let lower = |text: &Value| text.as_str().map(str::to_lowercase);
    let bare = |text: &Value| lower(text).map(|text| deunicode::deunicode(&text));

    filter.as_object().unwrap().iter().all(|(key, wanted)| match key.as_str() {
        "and" => items(wanted).all(|part| matches(world, value, part)),
        "or" => items(wanted).any(|part| matches(world, value, part)),
        "some" => items(value).any(|item| matches(world, item, wanted)),
        "null" => *wanted == value.is_null(),
        "eq" if wanted.is_number() => value.as_f64() == wanted.as_f64(),
        "eq" => value == wanted,
        "in" => items(wanted).any(|item| item == value),
        "nin" => items(wanted).all(|item| item != value),
        "eqIgnoreCase" => lower(value) == lower(wanted),
        "containsIgnoreCaseAndAccent" => {
            bare(value).is_some_and(|text| text.contains(&bare(wanted).unwrap()))
        }
        field => {
            assert!(wanted.is_object(), "the stand-in does not know the comparator {field}");
            !value.is_null() && matches(world, &world.field(value, field), wanted)
        }
    })
}
