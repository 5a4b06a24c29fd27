//! The builders have dozens of setters that differ only in the field that they set.

/// `name(argument: Type) => field = value;` becomes a public method that sets `self.field` and returns
/// `self`.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($argument:ident: $kind:ty) => $($field:ident).+ = $value:expr;)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $argument: $kind) -> Self {
            self.$($field).+ = $value;
            self
        }
    )+};
}

pub(super) use setters;
