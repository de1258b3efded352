//! Schemas for the types that are parsed from text.

/// Gives a type a schema that is written out in full wherever the type is used.
macro_rules! schema {
    ($type:ty, $($schema:tt)+) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($($schema)+)
            }
        }
    };
}

pub(super) use schema;
