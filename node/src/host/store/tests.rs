use std::os::unix::fs::symlink;

use super::*;

fn in_directory() -> (tempfile::TempDir, Remote) {
    let folder = tempfile::tempdir().unwrap();
    let store = Remote::open(&StoreSettings::Directory(folder.path().into())).unwrap();
    (folder, store)
}

#[tokio::test]
async fn a_range_is_cut_to_the_object() {
    let (_folder, store) = in_directory();
    store.put("a/b", vec!["abc".into()]).await.unwrap();
    for (range, expected) in [(1..9, "bc"), (3..9, ""), (7..9, "")] {
        assert_eq!(store.get("a/b", range).await.unwrap(), expected);
    }
    assert_eq!(store.get("a/c", 0..1).await.unwrap_err().kind(), io::ErrorKind::NotFound);
}

#[tokio::test]
async fn a_listing_is_whole_or_fails() {
    let (folder, store) = in_directory();
    store.put("a/b", vec!["abc".into()]).await.unwrap();
    store.copy("a/b", "a/c/d").await.unwrap();
    fs::write(folder.path().join("a/e#1"), "a write that is under way").unwrap();
    let Listing { folders, objects } = store.list("a").await.unwrap();
    assert_eq!((folders, objects), (vec!["c".to_owned()], vec![("b".to_owned(), 3)]));
    assert!(store.list("z").await.unwrap().objects.is_empty());

    symlink("loop", folder.path().join("a/loop")).unwrap();
    assert!(store.list("a").await.is_err());
}

#[test]
fn the_endpoint_that_is_set_has_the_highest_rank() {
    let bucket = Bucket {
        endpoint: Some("http://127.0.0.1:1".into()),
        keys: Some(("id".into(), "secret".to_owned().into())),
        ..Bucket::default()
    };
    assert_eq!(builder(&bucket).get_config_value(&AmazonS3ConfigKey::S3Endpoint), bucket.endpoint);
}

#[test]
fn two_refusals_for_one_cause_read_the_same() {
    let refusal = |id| format!("403: <Message>Denied</Message><RequestId>{id}</RequestId>");
    assert_eq!(without_request_id(&refusal(1)), without_request_id(&refusal(2)));
    assert!(without_request_id(&refusal(1)).contains("Denied"));
}
