//! What each class does to an answer.

use std::collections::HashMap;

use dhcp_ebpf::maps::{Boot, Class, Lifetime, NO_OPTIONS};
use zerocopy::FromZeros;

use super::option_sets::{OptionSets, Options};
use super::{ClassFacts, Level, Site, hooks, inherit};
use crate::classes::Effect;
use crate::model::{self, Dhcp4};

/// The effects of the classes that have any. Also fills in [`Site::classes`].
pub fn of<'a>(
    config: &'a Dhcp4,
    no_options: &Options,
    sets: &mut OptionSets,
    site: &mut Site,
) -> HashMap<&'a str, Effect> {
    let mut effects = HashMap::new();
    for class @ model::Class { scope, .. } in &config.client_classes {
        let definitions = site.definitions.with(&class.option_def);
        let options = no_options.with(&scope.option_data, Level::Class, &definitions);
        let boot = inherit::boot(&scope.next_server, &scope.server_hostname, &scope.boot_file_name);
        let facts = ClassFacts {
            test: class.test.clone(),
            boot: boot.clone().unwrap_or_else(|_| Boot::new_zeroed()),
            options: options.values.clone(),
            definitions,
        };
        site.classes.insert(class.name.clone(), facts);

        if class.name == "DROP" {
            effects.insert(&*class.name, Err("Kea drops its requests".into()));
        } else if !options.is_empty()
            || boot != Ok(Boot::new_zeroed())
            || scope.valid_lifetime.is_some()
        {
            effects.insert(&*class.name, boot.and_then(|boot| entry(class, boot, &options, sets)));
        }
    }
    for class in hooks::changed_classes(config) {
        effects.insert(class, Err("the hook flex_option changes its answers".into()));
    }
    effects
}

fn entry(class: &model::Class, boot: Boot, options: &Options, sets: &mut OptionSets) -> Effect {
    let scope = &class.scope;
    let lifetime = match scope.valid_lifetime {
        Some(0) => return Err("its valid-lifetime is 0".into()),
        Some(time) => inherit::lifetime(time, scope.min_valid_lifetime, scope.max_valid_lifetime),
        None => Lifetime::new_zeroed(),
    };
    let options = if options.is_empty() { NO_OPTIONS } else { sets.id(options.pack()?) };
    let mut entry = Class { lifetime, boot, options, ..Class::new_zeroed() };
    entry.name.iter_mut().zip(class.name.bytes()).for_each(|(slot, byte)| *slot = byte);
    Ok(entry)
}
