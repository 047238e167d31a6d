// Visits origin.js as tour.go does, and prints what it saw: `Tour BASE_URL 1|2`.

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.HexFormat;

class Tour {
  static HttpClient client;
  static String base;

  static HttpResponse<InputStream> ask(String path, BodyPublisher body) throws Exception {
    var request = HttpRequest.newBuilder(URI.create(base + path)).timeout(Duration.ofSeconds(30))
                      .header("Authorization", "Bearer " + System.getenv("TOKEN"));
    if (body != null) request.POST(body);
    return client.send(request.build(), HttpResponse.BodyHandlers.ofInputStream());
  }

  static byte[] show(HttpResponse<InputStream> response) throws Exception {
    System.out.print(response.statusCode() + (response.version() == HttpClient.Version.HTTP_2 ? " 2 " : " 1 "));
    try {
      byte[] body = response.body().readAllBytes(), hash = MessageDigest.getInstance("SHA-256").digest(body);
      System.out.println(body.length + " " + HexFormat.of().formatHex(hash, 0, 8));
      return body;
    } catch (IOException error) {
      System.out.println("cut");
      return null;
    }
  }

  public static void main(String[] arguments) throws Exception {
    base = arguments[0];
    client = HttpClient.newBuilder().followRedirects(HttpClient.Redirect.NORMAL)
                 .version(arguments[1].equals("2") ? HttpClient.Version.HTTP_2 : HttpClient.Version.HTTP_1_1).build();
    var events = ask("/events", null);
    byte[] body = show(ask("/bytes/5000000", null));
    show(ask("/stream/5000000", null));
    show(ask("/sink", BodyPublishers.ofByteArray(body)));
    show(ask("/sink", BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(body))));
    show(ask("/status/302", null));
    var cut = ask("/cut/2", null);
    show(ask("/release", null));
    show(events);
    show(cut);
  }
}
