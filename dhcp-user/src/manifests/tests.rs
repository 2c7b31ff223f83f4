use std::fs;
use std::os::unix::fs::symlink;
use std::time::Instant;

use super::*;

fn subnet(spec: &str) -> String {
    let head = "apiVersion: kea.unkin.net/v1\nkind: KeaSubnet\nmetadata: {name: a}";
    format!("{head}\nspec:\n  subnet: 10.0.0.0/24\n  {spec}\n")
}

fn wait_for(resources: &watch::Receiver<Arc<Resources>>, wanted: impl Fn(&Resources) -> bool) {
    let start = Instant::now();
    while !wanted(&resources.borrow()) {
        // Any later, and it may not have been the watch that saw the change.
        assert!(start.elapsed() < REREAD - GATHER, "{:?}", resources.borrow());
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_mounted_config_map_is_followed_through_good_and_bad_versions() {
    let mount = tempfile::tempdir().unwrap();
    let at = |name: &str| mount.path().join(name);
    let swap = |version: &str, text: &str| {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("site.yaml"), text).unwrap();
        symlink(version, at("..new")).unwrap();
        fs::rename(at("..new"), at("..data")).unwrap();
    };
    let has_id = |all: &Resources, id| all.subnets.values().map(|s| s.id).eq([Some(id)]);
    swap("..1", &subnet("id: 1"));
    symlink("..data/site.yaml", at("site.yaml")).unwrap();
    let resources = follow(vec![mount.path().into()], None).unwrap();
    assert!(has_id(&resources.borrow(), 1));

    swap("..2", &subnet("id: 2"));
    wait_for(&resources, |all| has_id(all, 2));
    swap("..3", "spec: [");
    wait_for(&resources, |all| has_id(all, 2) && all.findings.len() == 1);
    swap("..4", &subnet("id: x"));
    wait_for(&resources, |all| {
        has_id(all, 2) && all.findings.iter().any(|f| f.object.field == "spec.id")
    });
    let refusal = follow(vec![at("site.yaml")], None).unwrap_err().to_string();
    assert!(refusal.contains("site.yaml:6: KeaSubnet a: spec.id: "), "{refusal}");
    fs::remove_file(at("site.yaml")).unwrap();
    wait_for(&resources, |all| *all == Resources::default());
}

#[test]
fn a_file_is_followed_when_an_editor_replaces_it_and_behind_a_link() {
    let [here, there] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (link, file) = (here.path().join("site.yaml"), there.path().join("real.yaml"));
    let save = |path: &Path, id: u32| {
        fs::write(path.with_extension("swp"), subnet(&format!("id: {id}"))).unwrap();
        fs::rename(path.with_extension("swp"), path).unwrap();
    };
    save(&file, 1);
    symlink(&file, &link).unwrap();
    let resources = follow(vec![link.clone()], None).unwrap();

    for (path, id) in [(&file, 2), (&file, 3), (&link, 4), (&link, 5)] {
        save(path, id);
        wait_for(&resources, |all| all.subnets.values().map(|s| s.id).eq([Some(id)]));
    }
}
